#!/bin/sh
# Prints the path of the wanted Python (such as 3.12) if there is one, or else of any from 3.11 on.
check='import sys; assert sys.version_info >= (3, 11); print(sys.executable)'
for python in "python$1" "$(pyenv prefix "$1" 2>/dev/null)/bin/python$1" python3 python; do
    "$python" -c "$check" 2>/dev/null && exit
done
echo "Python 3.11 or later is missing: install it, or name it with PYTHON=..." >&2
echo false
