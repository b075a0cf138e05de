#!/bin/sh
# SPDX-License-Identifier: MIT
# deb.sh DIR JOBS: builds the Debian packages into DIR. It works on a copy of the source, since
# dpkg-buildpackage cleans the tree that it is given, and writes beside it.
set -eu

rm -rf "$1/source" "$1"/*.deb "$1"/*.changes "$1"/*.buildinfo
tools/package/copy.sh "$1/source"
echo "Building the packages; the log is $1/build.log"
# The caller's make variables are not the package's.
if ! (cd "$1/source" && env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u DESTDIR -u PARTS -u SANITIZE \
	dpkg-buildpackage --build=binary --no-sign --no-pre-clean --jobs="$2") >"$1/build.log" 2>&1; then
	tail -n 30 "$1/build.log" >&2
	exit 1
fi
rm -rf "$1/source"
grep '^Built without nvcc' "$1/build.log" >&2 || true
ls "$1"/*.deb
