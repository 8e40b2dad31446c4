_target_: like_optuna.LikeOptuna
direction: minimize
