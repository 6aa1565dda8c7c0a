package initramfs

import (
	"bytes"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/u-root/u-root/pkg/cpio"
)

func TestTheAgentIsInitAndTheBytesNeverVary(t *testing.T) {
	program := bytes.Repeat([]byte("program"), 100_000)
	first, _ := Agent(program)
	second, err := Agent(program)
	if err != nil || !bytes.Equal(first, second) {
		t.Fatalf("two builds differ, %v", err)
	}
	archive, err := zstd.DecodeTo(nil, first)
	if err != nil {
		t.Fatal(err)
	}
	records, err := cpio.ReadAllRecords(cpio.Newc.Reader(bytes.NewReader(archive)))
	if err != nil {
		t.Fatal(err)
	}
	want := cpio.Info{Name: "init", Mode: cpio.S_IFREG | 0o755, FileSize: uint64(len(program))}
	if got := records[len(records)-1].Info; got != want {
		t.Errorf("the last record is %v, want %v", got, want)
	}
}
