package export

import (
	"cmp"
	"errors"
	"os"
	"path"
	"runtime"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

// imageFiles keeps hold of the files that nodes have seen, so that a running
// job keeps their versions when an upgrade replaces them.
type imageFiles struct {
	watcher *os.File // inotify
	// Another stream may be using a file that is dropped, so the collector closes it.
	// Those that were read are apart, where no `find /usr` can push them out.
	seen, read *lru.Cache[files.Inode, *os.File]
}

// NewImageServer serves the host image, and has watcher, an inotify instance,
// watch every directory that a node may have cached.
func NewImageServer(watcher *os.File) (*Server, error) {
	var descriptors unix.Rlimit
	server, err := NewServer(nil)
	if err = errors.Join(err, unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors)); err != nil {
		return nil, err
	}
	held := int(min(descriptors.Cur/4, 1<<16))
	server.image = &imageFiles{watcher: watcher}
	server.image.seen, _ = lru.New[files.Inode, *os.File](held)
	server.image.read, err = lru.New[files.Inode, *os.File](held)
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
	if path.Dir(name) == "/etc" && slices.Contains(files.NodeFiles(), path.Base(name)) {
		return path.Join(files.NodeEtc, path.Base(name))
	}
	return ""
}

func (s *session) answerImage(r *files.Request) (_ []byte, err error) {
	switch own := ownedByNode(r.Path); {
	case own != "" && r.Op == files.Readlink:
		s.reply.Text = own
	case r.Op == files.Read || r.Op == files.ReadChunk:
		return s.readImage(r)
	case r.Op == files.Stat:
		s.watch(path.Dir(r.Path))
		s.reply.Attr, err = s.statImage(r)
	case r.Op == files.ReadDir:
		s.watch(r.Path)
		err = s.inspect(r)
	case r.Op == files.Readlink || r.Op == files.StatFS:
		err = s.inspect(r)
	default:
		err = unix.EROFS
	}
	return nil, err
}

func (s *session) statImage(r *files.Request) (attr *files.Attr, err error) {
	if own := ownedByNode(r.Path); own != "" {
		attr = madeUp(r.Path, unix.S_IFLNK|0o777)
		attr.Size = uint64(len(own))
		return attr, nil
	}
	if s.zone(r.Path) == above {
		return s.stat(r)
	}
	_, attr, err = s.hold(r)
	return attr, err
}

// hold gives a reference to the file of r.Inode, or else to the one at r.Path.
// It holds only plain files.
func (s *session) hold(r *files.Request) (file *os.File, attr *files.Attr, err error) {
	file, held := s.image.read.Get(r.Inode)
	if !held {
		file, held = s.image.seen.Get(r.Inode)
	}
	if !held {
		var at place
		if at, err = s.find(r.Path); err == nil {
			file, err = at.open(unix.O_PATH, 0)
		}
	}
	if err == nil {
		attr, err = stat(file)
	}
	switch {
	case err != nil:
	case s.stale(r, attr) && (!s.view.Shared || r.Like != attr.Likeness()):
		err = unix.ESTALE
	case !worldReadable(attr):
		err = unix.EACCES
	case !held && attr.Mode&unix.S_IFMT == unix.S_IFREG:
		first, known := s.image.seen.Get(attr.Inode)
		if !known {
			s.image.seen.Add(attr.Inode, file)
			return file, attr, nil
		}
		file.Close()
		return first, attr, nil
	}
	if held && err == nil {
		return file, attr, nil
	} else if !held {
		file.Close()
	}
	if err != nil {
		return nil, nil, err
	}
	return nil, attr, nil
}

func (s *session) readImage(r *files.Request) ([]byte, error) {
	reference, attr, err := s.hold(r)
	if reference == nil {
		return nil, cmp.Or[error](err, unix.ESTALE)
	}
	s.image.read.Add(attr.Inode, reference)
	file, err := os.OpenFile(procPath(reference), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if runtime.KeepAlive(reference); err != nil {
		return nil, err
	}
	defer file.Close()
	return s.read(file, r)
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
