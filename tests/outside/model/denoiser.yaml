_target_: my_parts.Denoiser
