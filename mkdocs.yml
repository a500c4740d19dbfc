# `make docs` copies the manual, with the files that it links to, into docs_dir.
site_name: gnnpolicy
docs_dir: build/manual
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # which would be fetched from the network
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: experiments/README.md
nav:
  - README.md
  - docs/README.md
  - Start:
      - docs/start/install.md
      - docs/start/first-robot.md
      - docs/start/glossary.md
  - Guides:
      - docs/guides/walking.md
      - docs/guides/deploy.md
      - docs/guides/runtime.md
      - docs/guides/c.md
      - docs/guides/replay.md
      - docs/guides/from-scratch.md
      - docs/guides/rewards-and-tasks.md
      - docs/guides/randomisation.md
      - docs/guides/many-robots.md
      - docs/guides/optimise-a-design.md
      - docs/guides/design-from-a-brief.md
      - docs/guides/evolve-bodies.md
      - docs/guides/watch.md
      - docs/guides/more-cores.md
      - docs/guides/troubleshooting.md
  - Research:
      - docs/research/networks.md
      - docs/research/features-and-loops.md
      - docs/research/distillation.md
      - docs/research/compare.md
      - docs/research/benchmarks.md
      - docs/research/gymnasium.md
  - How it works:
      - docs/how-it-works/limb-policy.md
      - docs/how-it-works/joint-policy.md
      - docs/how-it-works/ppo.md
      - docs/how-it-works/robot-files.md
      - docs/how-it-works/design-search.md
      - docs/how-it-works/cheap-physics.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/settings.md
      - docs/reference/api.md
      - docs/reference/built-in.md
      - docs/reference/tasks.md
      - docs/reference/trials.md
      - docs/reference/export.md
      - docs/reference/guards.md
      - docs/reference/run-format.md
  - Project:
      - docs/results.md
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
