#!/bin/sh
# Usage: fetch.sh DIR
# Unpacks the guest's Debian packages into DIR/root and DIR/kernel. Nothing is installed on the host.
set -eu
out=$1
rm -rf "$out.part"
mkdir -p "$out.part"
cd "$out.part"

kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
if [ -z "$kernel" ]; then
	echo 'apt does not know linux-image-cloud-amd64. This needs Debian, after apt-get update.' >&2
	exit 1
fi
apt-get download -qq "$kernel" busybox-static containerd runc containernetworking-plugins libseccomp2 libc6

mkdir kernel root
for dir in bin sbin lib lib64; do
	mkdir -p "root/usr/$dir"
	ln -s "usr/$dir" "root/$dir"
done
for deb in *.deb; do
	case $deb in linux-image-*) into=kernel ;; *) into=root ;; esac
	dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink --no-same-owner -C "$into"
	rm "$deb"
done
# The guest brings its own configuration.
rm -r root/etc
mv "$out.part" "$out"
