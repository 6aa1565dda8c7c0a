package export

import (
	"os"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

// maxImageFiles bounds the files that the host image keeps open.
const maxImageFiles = 8192

// imageFiles keeps open what nodes have read. Reads then need no lookup, and a
// running program keeps its libraries when an upgrade replaces them.
type imageFiles struct {
	watcher *os.File // inotify

	mu   sync.Mutex
	open map[files.Inode]*os.File
}

// NewImageServer serves the host image, and has watcher, an inotify instance,
// watch every directory that a node may have cached.
func NewImageServer(watcher *os.File) (*Server, error) {
	server, err := NewServer(nil)
	server.image = &imageFiles{watcher: watcher, open: map[files.Inode]*os.File{}}
	return server, err
}

func worldReadable(attr *files.Attr) bool {
	if isDir(attr) {
		return attr.Mode&unix.S_IXOTH != 0
	}
	return attr.Mode&unix.S_IROTH != 0
}

// ownedByNode returns where the node keeps its own version of name, or "".
func ownedByNode(name string) string {
	if slices.Contains([]string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"}, name) {
		return path.Join(files.NodeEtc, path.Base(name))
	}
	return ""
}

func (s *session) answerImage(r *files.Request) ([]byte, error) {
	switch own := ownedByNode(r.Path); {
	case own != "" && (r.Op == files.Stat || r.Op == files.Readlink):
		s.reply = files.Reply{Attr: madeUp(r.Path, unix.S_IFLNK|0o777), Text: own, Watched: true}
		s.reply.Attr.Size = uint64(len(own))
		return nil, nil
	case r.Op == files.Read:
		file, err := s.imageFile(r)
		if err != nil {
			return nil, err
		}
		return read(file, r)
	case r.Op == files.Stat:
		return nil, s.statImage(r)
	case r.Op == files.ReadDir:
		s.watch(r.Path)
		return nil, s.inspect(r)
	case r.Op == files.Readlink || r.Op == files.StatFS:
		return nil, s.inspect(r)
	}
	return nil, unix.EROFS
}

func (s *session) statImage(r *files.Request) (err error) {
	s.watch(path.Dir(r.Path))
	var attr *files.Attr
	if file := s.image.held(r.Inode); file != nil {
		attr, err = stat(file)
	} else {
		attr, err = s.stat(r)
	}
	if err == nil && !worldReadable(attr) {
		return unix.EACCES
	}
	s.reply.Attr = attr
	return err
}

// watch comes before the look, so that no change can fall between them.
func (s *session) watch(dir string) {
	const changes = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_ATTRIB
	if s.zone(dir) != shared || s.view.Unchanging {
		s.reply.Watched = true
		return
	}
	_, err := unix.InotifyAddWatch(descriptor(s.image.watcher), dir, changes|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW)
	s.reply.Watched = err == nil
}

func (i *imageFiles) held(inode files.Inode) *os.File {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.open[inode]
}

func (s *session) imageFile(r *files.Request) (*os.File, error) {
	if file := s.image.held(r.Inode); file != nil {
		return file, nil
	}
	at, err := s.find(r.Path)
	if err != nil {
		return nil, err
	}
	file, attr, err := at.openRegular(unix.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	if attr.Inode != r.Inode || !worldReadable(attr) {
		file.Close()
		return nil, unix.ESTALE
	}
	s.image.mu.Lock()
	defer s.image.mu.Unlock()
	if len(s.image.open) >= maxImageFiles {
		for inode := range s.image.open {
			// Another stream may be reading it; the collector closes it after that.
			delete(s.image.open, inode)
			break
		}
	}
	s.image.open[r.Inode] = file
	return file, nil
}
