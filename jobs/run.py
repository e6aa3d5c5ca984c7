"""A whole recipe: ray job submit --working-dir jobs -- python run.py RECIPE [key=value...]"""

import sys

from farseek.cli.main import main

main(["run", *sys.argv[1:]])
