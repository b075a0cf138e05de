#!/bin/bash
# SPDX-License-Identifier: MIT
# copy.sh DIR: copies the source as it stands, committed or not, and nothing that was built.
set -euo pipefail

sources() {
	if [ -e .git ] && command -v git >/dev/null; then
		git ls-files -z --cached --others --exclude-standard
	else
		find . -path ./build -prune -o -path ./.git -prune -o ! -type d -print0
	fi
}

# Listed before DIR is filled, in case that lies inside the source.
mapfile -d '' files < <(sources)
mkdir -p "$1"
printf '%s\0' "${files[@]}" | tar --create --null --ignore-failed-read --files-from=- |
	tar --extract --no-same-owner --directory="$1"
