# Runs test programs on an emulated processor with AVX-512 and VNNI, which QEMU does not have. Bochs
# emulates a whole machine, so the programs go into the initial file system of Debian's kernel.
# shellcheck shell=bash

# fetch_kernel FILE unpacks the kernel without installing it.
fetch_kernel() {
  [[ ! -e $1 ]] || return 0
  local package folder
  package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
  [[ -n $package ]] || fail "this system's package sources have no linux-image-cloud-amd64; Debian's do"
  folder=$(mktemp -d)
  (cd "$folder" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package")
  dpkg-deb -x "$folder"/*.deb "$folder"
  install -D "$folder"/boot/vmlinuz-* "$1"
  rm -rf "$folder"
}

# run_in_bochs PROGRAM [ARGUMENT...] prints the program's output when it has ended, and fails if it
# did.
run_in_bochs() {
  install_packages bochs bochs-term bochsbios vgabios isolinux syslinux-common xorriso busybox-static cpio
  local kernel=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep/bochs-kernel folder=$1.bochs
  fetch_kernel "$kernel"
  rm -rf "$folder"
  mkdir -p "$folder"/{disc,root/{dev,proc,tmp}}
  ldd "$1" | grep -o '/[^ ]*' | xargs cp --dereference --parents -t "$folder/root"
  cp /bin/busybox "$folder/root"
  strip -o "$folder/root/program" "$1"
  cat >"$folder/root/init" <<END
#!/busybox sh
/busybox mount -t proc proc /proc
/busybox mount -t devtmpfs dev /dev
/busybox grep -q avx512_vnni /proc/cpuinfo && /program ${*:2}
echo "The exit status is \$?."
/busybox sleep 1
/busybox poweroff -f
END
  chmod +x "$folder/root/init"
  (cd "$folder/root" && find . | cpio --quiet -o -H newc) >"$folder/disc/initrd"
  cp "$kernel" "$folder/disc/kernel"
  cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$folder/disc"
  # Linux turns AVX off if the sizes of the compacted register state are wrong, as they are in Bochs.
  echo "default kernel initrd=initrd console=ttyS0,115200 quiet mitigations=off panic=-1" \
    "clearcpuid=xsaves,xsavec,pku,fsrm,cet_ss" >"$folder/disc/isolinux.cfg"
  xorriso -report_about SORRY -as mkisofs -quiet -o "$folder/disc.iso" -b isolinux.bin -no-emul-boot \
    -boot-load-size 4 -boot-info-table "$folder/disc"
  cat >"$folder/bochsrc" <<END
megs: 1024
cpu: model=corei7_icelake_u, ips=100000000, reset_on_triple_fault=0
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial
display_library: term
sound: driver=dummy
log: log
panic: action=fatal
END
  # Debian's build starts in its debugger, and turning the machine off counts as a failure.
  (cd "$folder" && TERM=vt100 timeout 1h bochs -q -f bochsrc <<<continue >screen 2>&1) || true
  cat "$folder/serial"
  grep -q 'The exit status is 0\.' "$folder/serial"
}
