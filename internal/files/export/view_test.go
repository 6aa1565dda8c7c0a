package export

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
	"nightgrid/internal/wire"
)

// A node that sends any requests at all must get no further than its job could.
func TestPromise7ANodeReachesOnlyItsJobsFiles(t *testing.T) {
	newDir := t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		dir := newDir()
		home, secrets := dir+"/home", []string{dir + "/other/key", dir + "/home/.ssh/key", dir + "/home/state/key"}
		err := os.Mkdir(dir+"/scratch", 0o700)
		for _, name := range secrets {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte("SECRET"), 0o600))
		}
		scratch, openErr := os.Open(dir + "/scratch")
		server, serverErr := NewServer(scratch)
		if err := errors.Join(err, openErr, serverErr, os.Symlink("../other", home+"/out"), os.Symlink(".ssh/key", home+"/link")); err != nil {
			t.Fatal(err)
		}
		node, head := net.Pipe()
		served := make(chan struct{})
		go func() {
			server.Serve(head, View{Exports: []string{home}, Home: home, Hidden: []string{home + "/state"}, Attempt: job.Attempt{Job: 1, Number: 1}})
			close(served)
		}()
		defer func() { node.Close(); <-served }()

		name := rapid.Custom(func(t *rapid.T) string {
			parts := rapid.SliceOfN(rapid.SampledFrom([]string{"key", "key", ".ssh", "state", "out", "link", "..", "other", "new", ""}), 0, 3).Draw(t, "parts")
			return strings.Join(append([]string{home}, parts...), "/")
		})
		ask := func(request files.Request) {
			err := wire.Send(node, request, []byte("changed"))
			_, data, receiveErr := wire.Receive[files.Reply](node)
			if err != nil || receiveErr != nil || strings.Contains(string(data), "SECRET") {
				t.Fatalf("%+v gave %q, %v, %v", request, data, err, receiveErr)
			}
		}
		for handle := range files.Handle(40) {
			op := rapid.SampledFrom([]files.Op{files.Write, files.Link, files.Rename, files.Symlink, files.Unlink, files.Mkdir, files.SetAttr, files.Open}).Draw(t, "op")
			request := files.Request{Op: op, Path: name.Draw(t, "path"), Target: name.Draw(t, "target"), Handle: 2*handle + 1, Mode: 0o700, Set: &files.Changes{Size: new(uint64(0))}}
			if op != files.Rename {
				request.Flags = unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC
			}
			ask(request)
			ask(files.Request{Op: files.Read, Path: request.Path, Handle: 2*handle + 2, Size: 100})
		}
		for _, name := range secrets {
			if content, err := os.ReadFile(name); string(content) != "SECRET" {
				t.Fatalf("%s holds %q, %v", name, content, err)
			}
		}
	})
}
