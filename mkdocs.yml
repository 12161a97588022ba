site_name: pulumi-skyserve
site_description: A Pulumi provider for SkyPilot's SkyServe
site_dir: dist/site
use_directory_urls: false # So that the site can be read from a folder, with no server.
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes]

# It writes the navigation, and gives a page to each linked file that is outside docs/.
hooks: [scripts/site_hooks.py]

validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # As GitHub's.
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
