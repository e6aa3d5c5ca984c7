"""farseek as a Serve application: serve run serve.app:build model=MODEL [key=value...]"""

from farseek.serving.app import build

__all__ = ["build"]
