package bootserver

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// fileServer has admitted a PC at 127.0.0.1 and a Pi at 127.0.0.2.
func fileServer(t testing.TB) (s segment, tftp *net.UDPAddr) {
	t.Helper()
	loopback := network("127.0.0.1-2", "127.0.0.0/8")
	loopback.Address = netip.MustParseAddr("127.0.0.9")
	s, dir := newSegment(t, loopback)
	s.answer(message(discover, pc, firmware(pxeClass, 7)), monday)
	s.answer(message(discover, pi, firmware(pxeClass, 0)), monday)
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	s.serveTFTP(conn, head)
	s.Serve()
	list := func() (files []string) {
		_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error {
			content, _ := fs.ReadFile(os.DirFS(dir), name)
			files = append(files, name, string(content))
			return nil
		})
		return files
	}
	before := list()
	t.Cleanup(func() {
		if s.Close(); !slices.Equal(list(), before) {
			t.Errorf("the files have changed to %q", list())
		}
	})
	return s, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(conn.LocalAddr().String()))
}

// exchange sends a TFTP packet, and gives the first answer, past any options. It then aborts.
func exchange(t *testing.T, server *net.UDPAddr, from byte, packet []byte, patience time.Duration) (options, answer string) {
	t.Helper()
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, from)})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	for buffer := make([]byte, 1<<16); ; packet = []byte{0, 4, 0, 0} {
		_, _ = conn.WriteToUDP(packet, server)
		size, transfer, err := conn.ReadFromUDP(buffer)
		if server = transfer; err != nil || !bytes.HasPrefix(buffer, []byte{0, 6}) {
			_, _ = conn.WriteToUDP([]byte("\x00\x05\x00\x08\x00"), transfer)
			return options, string(buffer[:size])
		}
		options = string(buffer[2:size])
	}
}

func readRequest(name string) []byte { return []byte("\x00\x01" + name + "\x00octet\x00") }

const firstBlock, notFound = "\x00\x03\x00\x01", "\x00\x05\x00\x01file does not exist\x00"

func TestNamesAsFirmwareSendsThem(t *testing.T) {
	_, tftp := fileServer(t)
	for _, c := range []struct {
		from       byte
		name, want string
	}{
		{1, pcDir + "shimx64.efi\xff", firstBlock + "kit: shim.efi"}, {1, `boot\52-54-00-00-00-01//grubx64.efi`, firstBlock + "kit: grub.efi"},
		{1, pcDir + "revocations_sbat.efi", notFound}, {1, pcDir + "kit.json", notFound}, {1, pcDir + "../../../secret", notFound},
		{3, pcDir + "initramfs", notFound}, {2, "/boot/b8-27-eb-00-00-01/../../kit.json", notFound},
		{2, "1a2b3c4d/start.elf", firstBlock + "kit: start.elf"}, {2, "1a2b3c4d/pieeprom.upd", notFound}, {1, "start.elf", notFound},
	} {
		if _, got := exchange(t, tftp, c.from, readRequest(c.name), time.Minute); got != c.want {
			t.Errorf("127.0.0.%d asks for %q and gets %q, want %q", c.from, c.name, got, c.want)
		}
	}
	if options, _ := exchange(t, tftp, 1, append(readRequest(pcDir+"vmlinuz"), "blksize\x009000\x00"...), time.Minute); options != "blksize\x001468\x00" {
		t.Errorf("a client that asks for huge blocks gets %q, want those that fill a frame", options)
	}
}

func TestRealClientsTransfers(t *testing.T) {
	_, tftp := fileServer(t)
	var got []string
	for _, udp := range slices.Concat(captured(t, "intel_bios_tftp"), captured(t, "intel_efi_tftp")) {
		if udp.DstPort == tftpPort && udp.Payload[1] == 1 {
			_, rest, _ := bytes.Cut(udp.Payload[2:], []byte{0})
			options, answer := exchange(t, tftp, 1, append([]byte("\x00\x01"+pcDir+"shimx64.efi\x00"), rest...), time.Minute)
			got = append(got, strings.Join(slices.Sorted(strings.SplitSeq(options, "\x00")), " ")+strings.TrimPrefix(answer, firstBlock+"kit: shim.efi"))
		}
	}
	if want := []string{" 13 tsize", " 1456 blksize", " 13 1468 blksize tsize", " 1468 blksize"}; !slices.Equal(got, want) {
		t.Errorf("they get %q, want %q", got, want)
	}
}

func FuzzTFTP(f *testing.F) {
	f.Add(byte(0), append(readRequest(pcDir+"vmlinuz"), "blksize\x001468\x00tsize\x000\x00"...))
	f.Add(byte(1), readRequest("1a2b3c4d/../../secret"))
	f.Add(byte(0), []byte("\x00\x02secret\x00octet\x00"))
	_, tftp := fileServer(f)
	f.Fuzz(func(t *testing.T, from byte, packet []byte) {
		if _, answer := exchange(t, tftp, 1+from%2, packet, 5*time.Millisecond); strings.Contains(answer, "SECRET") || strings.HasPrefix(answer, "\x00\x04") {
			t.Errorf("%q is answered with %q", packet, answer)
		}
	})
}

func FuzzHTTP(f *testing.F) {
	f.Add(http.MethodGet, pcDir+"/initramfs", "127.0.0.1:1")
	f.Add(http.MethodPut, "/boot/../secret", "127.0.0.2:1")
	s, _ := fileServer(f)
	f.Fuzz(func(t *testing.T, method, name, from string) {
		asked := &http.Request{Method: method, URL: &url.URL{Path: name}, RemoteAddr: from, Body: io.NopCloser(strings.NewReader("new"))}
		reply := httptest.NewRecorder()
		s.ServeHTTP(reply, asked.WithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: head.AsSlice()})))
		whole := reply.Code != http.StatusOK || method == http.MethodHead || reply.Header().Get("Content-Length") == strconv.Itoa(reply.Body.Len())
		if strings.Contains(reply.Body.String(), "SECRET") || !whole {
			t.Errorf("%s %q is answered with %v %q", method, name, reply.Header(), reply.Body)
		}
	})
}
