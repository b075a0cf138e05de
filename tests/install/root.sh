#!/bin/bash
# SPDX-License-Identifier: MIT
# Follows the README in a minimal Debian root, which has no CUDA toolkit. It needs root.
#
#   root.sh DIR [STEP...]
#
#   pip    a user with no root, a compiler and none of the libraries installs from a git URL
#   demo   make demo
#   test   make test
#
# DIR/base is what debootstrap made, and is kept. The steps run in copies of it, DIR/pip and
# DIR/readme, which keep their packages and downloads from run to run; the source is always new.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "$0: $*" >&2
	exit 1
}

# Makes the base from the first Debian archive that this machine's apt uses.
bootstrap() {
	local mirror suite

	# shellcheck disable=SC2016 # apt's variables
	read -r mirror suite < <(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' \
		'Label: Debian' 'Created-By: Packages' | grep -v -- '-[a-z]*$') ||
		die "apt knows no Debian archive: run apt-get update, on Debian"
	rm -rf "$dir/base"
	unshare --mount debootstrap --variant=minbase --include=make,ca-certificates \
		"$suite" "$dir/base" "$mirror" >"$dir/debootstrap.log" || die "see $dir/debootstrap.log"
	touch "$dir/base.complete"
}

# How this machine reaches the registries is all that the root learns of it.
share_network() {
	local file

	apt-config dump Acquire | grep -iE 'proxy|Check-(Date|Valid)' \
		>"$root/etc/apt/apt.conf.d/99host" || true
	for file in /etc/{resolv.conf,hosts,pip.conf} /usr/local/share/ca-certificates/*; do
		[ ! -e "$file" ] || cp -RL --parents "$file" "$root"
	done
	cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$root/etc/ssl/host.pem"
	mapfile -t network < <(env | grep -iE '^(https?_proxy|no_proxy|PIP_INDEX_URL|PIP_DEFAULT_TIMEOUT|HF_HUB_[A-Z_]*(TIMEOUT|XET)|HF_ENDPOINT)=')
	network+=({SSL_CERT_FILE,PIP_CERT,REQUESTS_CA_BUNDLE}"=/etc/ssl/host.pem")
}

# enter NAME: makes $root, with the source in /src.
enter() {
	root=$dir/$1
	if [ ! -e "$root.complete" ]; then
		rm -rf "$root"
		cp -a "$dir/base" "$root"
		touch "$root.complete"
	fi
	share_network
	rm -rf "${root:?}/src"
	tools/package/copy.sh "$root/src"
}

# inside SCRIPT. The mounts, and whatever it leaves running, end with it.
inside() {
	# shellcheck disable=SC2016 # the inner shell expands them
	unshare --mount --pid --fork --kill-child sh -ec 'mount --bind "$0" "$0"; cd "$0"
		mount -t proc proc proc; mount --rbind /dev dev; mount --rbind /sys sys
		mount -t tmpfs tmpfs dev/shm; exec chroot . "$@"' "$root" \
		/usr/bin/env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin "${network[@]}" \
		bash -ec "cd /src; $1; exit"
}

step_pip() {
	enter pip
	inside 'apt-get -qq update; DEBIAN_FRONTEND=noninteractive apt-get -qq install -y \
		--no-install-recommends g++ git python3-venv >/dev/null
		id user >/dev/null 2>&1 || useradd --create-home user; chown -R user .'
	cat >"$root/steps" <<-'EOF'
		export HOME=/home/user
		test ! -e /usr/include/liburing.h
		git init -q && git add --all
		git -c user.name=test -c user.email=test@vmem.invalid commit -qm Test
		python3 -m venv --clear ~/venv
		~/venv/bin/pip install --quiet git+file:///src
		cp tools/setup/demo.sh ~ && cd && find /src -mindepth 1 -delete
		VMEM_SIM=1 ./demo.sh venv/bin/vmem demo.csv
	EOF
	inside 'setpriv --reuid=user --regid=user --init-groups bash -e /steps'
}

step_demo() {
	enter readme
	inside '! command -v nvcc && make demo'
}

step_test() {
	[ "${root:-}" = "$dir/readme" ] || enter readme
	inside 'make test'
}

[ $# -gt 0 ] || die "usage: root.sh DIR [pip] [demo] [test]"
[ "$(id -u)" = 0 ] || die "this needs root, for debootstrap and chroot"
dir=$(realpath -m "$1")
shift
[ $# -gt 0 ] || set -- pip demo test
for step in "$@"; do
	declare -F "step_$step" >/dev/null || die "'$step' is not a step: use pip, demo or test"
done
mkdir -p "$dir"
[ -e "$dir/base.complete" ] || bootstrap
for step in "$@"; do
	echo "==== $step, in $dir"
	"step_$step"
done
echo "Passed in a minimal Debian root: $*"
