"""One training stage: ray job submit --working-dir jobs -- python train.py sft|grpo [CONFIG] [key=value...]"""

import sys

from farseek.cli.main import main

main(["train", *sys.argv[1:]])
