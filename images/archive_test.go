package images

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"

	"nightgrid/internal/drivers"
)

func smallCache(t *testing.T, release string) Cache {
	t.Helper()
	c := Cache(t.TempDir())
	system, _ := c.Debian(AMD64)
	err := errors.Join(os.MkdirAll(c.kitDir(AMD64)+"/microcode", 0o755), os.Mkdir(system, 0o755), os.MkdirAll(c.systemDir(criuName, AMD64)+"/usr", 0o755), os.Symlink("usr/bin", system+"/bin"))
	for name, content := range map[File]string{
		Kernel: "kernel " + release, Shim: "shim", GRUB: "grub", manifestName: `{"format":1,"arch":"amd64","release":"` + release + `"}`,
		microcodeFile("06-9e-0a"): "intel", microcodeFile("microcode_amd_fam17h.bin"): "amd",
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(c.kitDir(AMD64), string(name)), []byte(content), 0o644))
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func exported(t *testing.T) []byte {
	t.Helper()
	var archive bytes.Buffer
	if err := smallCache(t, "new").Export(t.Context(), AMD64, &archive, io.Discard); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func TestAKitTravels(t *testing.T) {
	offline := Cache(t.TempDir())
	kit, err := offline.Import(bytes.NewReader(exported(t)))
	if err != nil {
		t.Fatal(err)
	}
	system, _ := offline.Debian(AMD64)
	if _, present := offline.CRIU(AMD64); !present {
		t.Error("it has no CRIU")
	}
	kernel, _ := os.ReadFile(kit.Path(Kernel))
	if target, _ := os.Readlink(system + "/bin"); string(kernel) != "kernel new" || target != "usr/bin" {
		t.Errorf("it has the kernel %q and the link %q", kernel, target)
	}
	for cpu, want := range map[string]string{
		"GenuineIntel-06-9e-0a": "/kernel/x86/microcode/GenuineIntel.bin intel", "AuthenticAMD-17-71-00": "/kernel/x86/microcode/AuthenticAMD.bin amd",
		"GenuineIntel-06-9e-0b": " ", "GenuineIntel-../vmlinuz": " ",
	} {
		if name, update := kit.Microcode(cpu); name+" "+string(update) != want {
			t.Errorf("Microcode(%q) = %q, %q; want %q", cpu, name, update, want)
		}
	}
}

func TestABadArchiveChangesNothing(t *testing.T) {
	good := exported(t)
	with := func(headers ...tar.Header) []byte {
		var plain bytes.Buffer
		archive := tar.NewWriter(&plain)
		for _, header := range headers {
			_ = archive.WriteHeader(&header)
		}
		_ = archive.Close()
		return zstd.EncodeTo(nil, plain.Bytes())
	}
	for name, archive := range map[string][]byte{
		"cut short": good[:len(good)-3], "empty": nil, "text": []byte("a letter"),
		"a path that climbs": with(tar.Header{Name: "../kit-amd64/planted"}),
		"a link that climbs": with(tar.Header{Name: "system/", Typeflag: tar.TypeDir}, tar.Header{Name: "system/up", Typeflag: tar.TypeSymlink, Linkname: "../../kit-amd64"}, tar.Header{Name: "system/up/planted"}),
		"huge":               with(tar.Header{Name: "big", Size: 1 << 40}),
	} {
		c := smallCache(t, "old")
		_, err := c.Import(bytes.NewReader(archive))
		if kit, _ := c.Open(AMD64); err == nil || !strings.Contains(err.Error(), "kit export") || kit.Release != "old" || !missing(kit.Path("planted")) {
			t.Errorf("%s: Import = %v, and the kit is %+v", name, err, kit)
		}
	}
}

func TestAModulesNeedsAndFirmware(t *testing.T) {
	got := describe("r8169-x.ko.xz", []byte("firmware=rtl_nic/a.fw\x00softdep=pre: realtek post: crc32c\x00alias=pci:v10EC*\x00depends=mdio-devres,libphy\x00"))
	want := drivers.Module{
		Name: "r8169_x", File: "r8169-x.ko.xz", Aliases: []string{"pci:v10EC*"}, Firmware: []string{"rtl_nic/a.fw"}, Needs: []string{"realtek", "crc32c_generic", "mdio_devres", "libphy"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
