package export

import (
	"bufio"
	"cmp"
	"hash/fnv"
	"io"
	"os"
	"path"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
	"nightgrid/internal/wire"
)

// Server is what the streams of one helper share.
type Server struct {
	root    *os.File
	scratch *os.File // ledgers and private files; nil for the host image
	image   *imageFiles
	digests *lru.Cache[job.Digest, job.Digest] // by a chunk's name
}

// NewServer serves one user's attempts, with a directory of that user's for
// their records.
func NewServer(scratch *os.File) (*Server, error) {
	root, err := os.Open("/")
	digests, _ := lru.New[job.Digest, job.Digest](maxDigests)
	return &Server{root: root, scratch: scratch, digests: digests}, err
}

// session serves one stream, a request at a time.
type session struct {
	*Server
	view    View
	secrets []string
	reply   files.Reply
	buffer  []byte

	handles map[files.Handle]*openFile
	locks   map[lockKey]*ownerLock
	listing listing
	ledger  *ledger
	tracker *tracker            // nil unless there is a save to go back to
	dirty   map[string]struct{} // to sync; nil once there are too many to track

	lost error // the first that a close gave, as on NFS

	removed        treeSet // private paths that no longer show the head's file
	privateWritten int64
}

// Serve answers requests until the stream ends.
func (server *Server) Serve(stream io.ReadWriter, view View) {
	s := &session{
		Server: server, view: view, secrets: view.hideSecrets(),
		handles: map[files.Handle]*openFile{}, locks: map[lockKey]*ownerLock{}, dirty: map[string]struct{}{},
		removed: treeSet{},
	}
	defer s.close()
	if !view.Image {
		s.loadRemoved()
	}
	requests := bufio.NewReader(stream)
	for {
		request, data, err := wire.ReceiveAtMost[files.Request](requests, 2*files.MaxData)
		if err != nil {
			return
		}
		for _, handle := range request.Released {
			s.release(handle)
		}
		s.reply = files.Reply{}
		data, err = s.answer(&request, data)
		if err != nil {
			s.reply.Failure = errno(err)
		}
		if wire.Send(stream, &s.reply, data) != nil {
			return
		}
	}
}

func (s *session) close() {
	for handle := range s.handles {
		s.release(handle)
	}
	if s.stopTracking(); s.ledger != nil {
		s.ledger.close()
	}
}

func (s *session) answer(r *files.Request, data []byte) ([]byte, error) {
	switch {
	case s.view.Image:
		return s.answerImage(r)
	case s.moved(path.Dir(r.Path), r.Dir) || s.moved(path.Dir(r.Target), r.TargetDir) || r.Op == files.ReadDir && s.moved(r.Path, r.Inode):
		return nil, unix.ESTALE
	case r.Op == files.Read || r.Op == files.ReadChunk:
		file, err := s.handle(r)
		if err != nil {
			return nil, err
		}
		return s.read(file.File, r)
	case r.Op == files.Open && r.Size > 0 && !r.Modifies():
		return s.openAndRead(r)
	case !r.Modifies():
		return nil, s.inspect(r)
	}
	if err := s.openLedger(); err != nil {
		return nil, err
	}
	if r.Serial == 0 {
		return nil, s.modifyAndTrack(r, data)
	}
	if reply, done := s.ledger.replyTo(r.Serial); done {
		s.reply = reply
		return nil, nil
	}
	s.reply.Failure = errno(s.modifyAndTrack(r, data))
	if err := s.ledger.remember(r.Serial, s.reply); err != nil || !s.view.Shared {
		return nil, err
	}
	return nil, s.ledger.file.Sync()
}

// moved reports whether a directory has lost its name. A job that is inside it
// must not act on the files of another that has taken the name.
func (s *session) moved(dir string, inode files.Inode) bool {
	if inode == (files.Inode{}) || s.zone(dir) != shared {
		return false
	}
	attr, err := place{s.root, dir}.stat()
	return gone(err) || err == nil && attr.Inode != inode
}

// inspect answers the requests that change no file.
func (s *session) inspect(r *files.Request) (err error) {
	switch r.Op {
	case files.Stat:
		s.reply.Attr, err = s.stat(r)
	case files.Readlink:
		var at place
		if at, err = s.find(r.Path); err == nil {
			s.reply.Text, err = at.readlink()
		}
	case files.ReadDir:
		err = s.readDir(r)
	case files.Access:
		err = s.withTarget(r, s.find, func(file *os.File) error {
			return unix.Faccessat(unix.AT_FDCWD, procPath(file), r.Mode, 0)
		})
	case files.StatFS:
		err = s.withTarget(r, s.find, s.statFS)
	case files.Open:
		err = s.open(r)
	case files.Release:
		s.release(r.Handle)
	case files.Fsync:
		err = s.fsync(r)
	case files.SetLock, files.TestLock:
		if err = s.lock(r); err == nil {
			s.reply.Attr, err = stat(s.handles[r.Handle].File) // what the last holder left
		}
	case files.Sync:
		err = cmp.Or(s.lost, s.syncAll(r.Flags != 0))
	default:
		err = unix.ENOSYS
	}
	return err
}

// find gives the place to read name from.
func (s *session) find(name string) (place, error) {
	head := place{s.root, name}
	switch s.zone(name) {
	case shared:
		return head, nil
	case private:
		if own := s.privatePlace(name); own.exists() {
			return own, nil
		}
		if s.showsThrough(name) {
			return head, nil
		}
	case above:
		return place{}, unix.EACCES
	case outside:
		if name == "" {
			return place{}, unix.ESTALE
		}
	}
	if path.Clean(name) == name && files.WithinAny(name, s.view.Exports) && !s.removed.holds(name) && head.exists() {
		s.reply.Hidden = name
	}
	return place{}, unix.ENOENT
}

func (s *session) stat(r *files.Request) (attr *files.Attr, err error) {
	switch s.zone(r.Path) {
	case above:
		return madeUp(r.Path, unix.S_IFDIR|0o755), nil
	case private:
		// A directory keeps its identity when it gets a private twin, or a
		// process inside it would lose its working directory.
		if attr, err := (place{s.root, r.Path}).stat(); err == nil && isDir(attr) && s.showsThrough(r.Path) {
			return attr, nil
		}
	case outside, shared:
	}
	err = s.withTarget(r, s.find, func(file *os.File) (err error) {
		attr, err = stat(file)
		return err
	})
	return attr, err
}

// madeUp describes a file that stands for none on the head.
func madeUp(name string, mode uint32) *files.Attr {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return &files.Attr{Inode: files.Inode{Number: hash.Sum64() >> 1}, Mode: mode, Links: 1}
}

// withTarget calls use with the file that a request is about: an open one if it
// can, since that may have lost its name.
func (s *session) withTarget(r *files.Request, locate func(string) (place, error), use func(*os.File) error) error {
	if file := s.openByInode(r, r.Path == ""); file != nil {
		return use(file.File)
	}
	file, err := s.findTarget(r, locate)
	if gone(err) && r.Inode != (files.Inode{}) {
		// fstat, fchmod and O_TRUNC come without their handle, and another machine may have taken the name.
		if open := s.openByInode(r, true); open != nil {
			return use(open.File)
		}
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file)
}

func (s *session) findTarget(r *files.Request, locate func(string) (place, error)) (*os.File, error) {
	at, err := locate(r.Path)
	if err != nil {
		return nil, err
	}
	file, err := at.open(unix.O_PATH, 0)
	if err != nil || r.Inode == (files.Inode{}) {
		return file, err
	}
	if attr, err := stat(file); err != nil || s.stale(r, attr) {
		file.Close()
		return nil, cmp.Or[error](err, unix.ESTALE)
	}
	return file, nil
}

// stale reports whether another file has taken the name. A private copy is a
// new inode, but to the job it is the same file.
func (s *session) stale(r *files.Request, attr *files.Attr) bool {
	return r.Inode != (files.Inode{}) && r.Inode != attr.Inode && s.zone(r.Path) != private
}

func (s *session) statFS(file *os.File) error {
	var st unix.Statfs_t
	if err := unix.Fstatfs(descriptor(file), &st); err != nil {
		return err
	}
	s.reply.Space = &files.Space{
		Blocks: st.Blocks, Free: st.Bfree, Available: st.Bavail, Files: st.Files, FreeFiles: st.Ffree, BlockSize: uint32(st.Bsize),
	}
	return nil
}
