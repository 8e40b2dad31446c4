# `make docs` builds the manual into site/. scripts/site_pages.py adds what is generated.
site_name: Holdover
strict: true
use_directory_urls: false  # Links then work without a server too.
hooks: [scripts/site_pages.py]

theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from another host. Pygments colours the code instead.
extra_css: [site.css, code.css]

markdown_extensions:
  - attr_list
  - codehilite: {guess_lang: false}
  - toc: {permalink: true}

validation:
  nav: {omitted_files: warn, absolute_links: warn}
  links: {anchors: warn, absolute_links: warn, unrecognized_links: warn}

nav:
  - Start:
      - Holdover: index.md
      - tutorial.md
      - coming-from.md
      - results.md
  - Notebooks:
      - notebooks.md
      - notebooks/first_run.md
      - notebooks/buffers.md
      - notebooks/rl_idea.md
      - notebooks/noise_schedules.md
      - notebooks/cells.md
  - Run and compare:
      - runs.md
      - sweeps.md
      - cluster.md
      - compare.md
      - logs.md
      - schedules.md
      - extending.md
      - tasks.md
      - export.md
      - performance.md
      - gpu.md
  - Images:
      - classify.md
      - data.md
      - models.md
      - segment.md
      - darknet.md
      - vision.md
  - Reinforcement learning:
      - rl.md
      - ppo.md
      - agents.md
      - environments.md
      - observations.md
      - recorded.md
      - fetch.md
  - Diffusion:
      - diffusion.md
      - noise.md
  - Reference:
      - commands.md
      - config.md
      - Python API:
          - Overview: api.md
          - api/holdover.md
          - api/results.md
          - api/rl.md
          - api/diffusion.md
          - api/layers.md
          - api/schedules.md
          - api/tasks.md
          - api/vision.md
      - examples.md
      - architecture.md
      - changes.md
