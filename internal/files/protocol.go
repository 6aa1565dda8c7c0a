// Package files is the protocol by which a node reads and writes the head's
// files. Package mount is its client and package export its server.
//
// A stream belongs to one attempt, or to a node's mount of an image.
// Replies come in the order of the requests. Every request says all that the
// server needs, so after a lost connection or a restart of the head the client
// simply sends it again.
package files

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"
	"syscall"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
)

// MaxData bounds the bytes of one read or write.
const MaxData = 1 << 20

// NodeEtc is where a sandbox keeps the files of /etc that differ by node. All
// images link to them.
const NodeEtc = "/.nightgrid/etc"

// NodeFiles names those files.
func NodeFiles() []string { return []string{"hostname", "hosts", "resolv.conf"} }

// MaxDescribed is the largest directory whose entries come with their attributes.
const MaxDescribed = 512

// MaxRecalled bounds the chunks of a Recall: 512 MiB.
const MaxRecalled = 4096

// Op is the kind of a request.
type Op uint8

// The kinds of request. Each is the system call of its name, unless noted.
const (
	Stat Op = iota + 1
	SetAttr
	Readlink
	ReadDir // the entries whose names sort after Target; with Size, E2BIG if there are more
	Access
	StatFS
	Open // with Size, the content comes too if it is no larger and is Settled
	Read
	Write // all of the data, or an error
	Fsync
	Release
	Mkdir
	Mknod
	Symlink
	Link
	Unlink
	Rmdir
	Rename
	SetLock // never waits
	TestLock
	RollBack  // takes back what the task's lost attempts appended
	Sync      // puts all that the attempt changed on disk
	Allocate  // Set.Size bytes from Offset
	ReadChunk // of Version at Offset, or EAGAIN if the file has changed; in an added image, Digest
	Recall    // the digests of the chunks that were last read of an added image, in order
	Recount   // replaces them
	Mark      // notes the files that a saved state relies on
	Resume    // takes back what was done after that, or says why it cannot
)

// Inode tells a file from any other that has had its name or number.
type Inode struct {
	Number uint64 `cbor:"1,keyasint"`
	Birth  uint64 `cbor:"2,keyasint,omitempty"`
}

// Handle is the client's number for an open file. Zero is none.
type Handle uint64

// Request asks for one Op on Path, which is absolute, clean and free of
// symbolic links: the node's kernel follows those inside the sandbox.
type Request struct {
	Op     Op       `cbor:"1,keyasint"`
	Path   string   `cbor:"2,keyasint,omitempty"` // empty once the file is unlinked
	Inode  Inode    `cbor:"3,keyasint,omitzero"`  // if set, any other file at Path is stale
	Handle Handle   `cbor:"4,keyasint,omitempty"`
	Target string   `cbor:"5,keyasint,omitempty"`
	Flags  uint32   `cbor:"6,keyasint,omitempty"`
	Mode   uint32   `cbor:"7,keyasint,omitempty"`
	Offset int64    `cbor:"8,keyasint,omitempty"`
	Size   uint32   `cbor:"9,keyasint,omitempty"`
	Set    *Changes `cbor:"10,keyasint,omitempty"`
	Lock   *Lock    `cbor:"11,keyasint,omitempty"`
	// Serial numbers the requests that must not happen twice. One is in flight
	// at a time, so the server need remember only the last reply.
	Serial uint64 `cbor:"12,keyasint,omitempty"`

	Version *Version   `cbor:"13,keyasint,omitempty"`
	Digest  job.Digest `cbor:"14,keyasint,omitzero"`
	Direct  bool       `cbor:"15,keyasint,omitempty"` // no neighbour will do
	// Neighbour is filled in by the head, for the helper to hand out if the
	// request is allowed.
	Neighbour *chunk.Referral `cbor:"16,keyasint,omitempty"`
	// Released are handles that were only read, and did not get a request of their own.
	Released []Handle `cbor:"17,keyasint,omitempty"`
	// Dir and TargetDir, if set, are the directories that Path and Target must be in.
	Dir       Inode `cbor:"18,keyasint,omitzero"`
	TargetDir Inode `cbor:"19,keyasint,omitzero"`
	Reclaim   bool  `cbor:"20,keyasint,omitempty"` // a lock or a file that an earlier stream held

	// Like finds the same file of the host image on another head, where it has another Inode.
	Like Likeness `cbor:"22,keyasint,omitzero"`

	Mark   *Marking `cbor:"21,keyasint,omitempty"`
	Thread uint32   `cbor:"-"` // that has asked for a lock
}

// Marking names a save. Last is the task's latest whole one, whose record must stay.
type Marking struct {
	Save      job.SaveID `cbor:"1,keyasint"`
	Last      job.SaveID `cbor:"2,keyasint,omitzero"`
	CheckOnly bool       `cbor:"4,keyasint,omitempty"` // a Resume takes nothing back
	Held      []Held     `cbor:"3,keyasint,omitempty"`
}

// Held is a file that a job has open or mapped.
type Held struct {
	_     struct{} `cbor:",toarray"`
	Path  string
	Inode uint64 // its number
	Use   Use
}

// Use is what a job needs of a Held file.
type Use uint8

// The uses.
const (
	Using     Use = iota // all of its content
	Appending            // only that it does not shrink
	Inside               // a directory
)

// ChunkName is what the chunk of a ReadChunk is known by in the room.
func (r *Request) ChunkName() job.Digest {
	v := r.Version
	if v == nil {
		return r.Digest
	}
	name := []byte("file")
	for _, number := range [...]int64{int64(v.Inode.Number), int64(v.Inode.Birth), int64(v.Size), v.Mtime.Sec, v.Mtime.Nsec, v.Ctime.Sec, v.Ctime.Nsec, r.Offset} {
		name = binary.LittleEndian.AppendUint64(name, uint64(number))
	}
	return sha256.Sum256(name)
}

// OpenFlags are the flags of Open that travel. Each has the same value on
// amd64 and arm64.
const OpenFlags = syscall.O_ACCMODE | syscall.O_CREAT | syscall.O_EXCL | syscall.O_TRUNC | syscall.O_APPEND

// Repeatable reports whether doing the request twice is as good as once.
func (r *Request) Repeatable() bool {
	switch r.Op {
	case Mkdir, Mknod, Symlink, Link, Unlink, Rmdir, Rename:
		return false
	case Open:
		return r.Flags&syscall.O_EXCL == 0
	case Write:
		return r.Flags&syscall.O_APPEND == 0
	default:
		return true
	}
}

// Modifies reports whether the request can change a file.
func (r *Request) Modifies() bool {
	return !r.Repeatable() || r.Op == Write || r.Op == SetAttr || r.Op == RollBack || r.Op == Mark || r.Op == Resume || r.Op == Allocate ||
		r.Op == Open && r.Flags&(syscall.O_ACCMODE|syscall.O_CREAT|syscall.O_TRUNC) != 0
}

// Time is seconds and nanoseconds as utimensat takes them.
type Time struct {
	_    struct{} `cbor:",toarray"`
	Sec  int64
	Nsec int64
}

// Changes are the attributes to set; nil leaves one alone.
type Changes struct {
	Mode  *uint32 `cbor:"1,keyasint,omitempty"`
	UID   *uint32 `cbor:"2,keyasint,omitempty"`
	GID   *uint32 `cbor:"3,keyasint,omitempty"`
	Size  *uint64 `cbor:"4,keyasint,omitempty"`
	Atime *Time   `cbor:"5,keyasint,omitempty"`
	Mtime *Time   `cbor:"6,keyasint,omitempty"`
}

// Lock is a flock on a handle, or an owner's fcntl lock on bytes Start to End.
type Lock struct {
	Flock bool   `cbor:"1,keyasint,omitempty"`
	Owner uint64 `cbor:"2,keyasint,omitempty"`
	Type  uint32 `cbor:"3,keyasint,omitempty"`
	Start uint64 `cbor:"4,keyasint,omitempty"`
	End   uint64 `cbor:"5,keyasint,omitempty"`
}

// LockToEnd is the End of a lock that grows with its file.
const LockToEnd = 1<<63 - 1

// Attr is a file's status.
type Attr struct {
	_                     struct{} `cbor:",toarray"`
	Inode                 Inode
	Mode, Links, UID, GID uint32
	Size, Blocks          uint64
	Atime, Mtime, Ctime   Time
	// Settled means that any further change will give it another Version. A
	// second one within a tick of the file system's clock would not.
	Settled bool
}

// Version stands for a file's content.
type Version struct {
	_            struct{} `cbor:",toarray"`
	Inode        Inode
	Size         uint64
	Mtime, Ctime Time
}

// Version is the one that the file had.
func (a *Attr) Version() Version {
	return Version{Inode: a.Inode, Size: a.Size, Mtime: a.Mtime, Ctime: a.Ctime}
}

// Entry is one name in a directory.
type Entry struct {
	_      struct{} `cbor:",toarray"`
	Name   string
	Type   uint32 // the S_IFMT bits, or zero if unknown
	Number uint64
	Attr   *Attr
}

// Space is the answer to StatFS.
type Space struct {
	_                                         struct{} `cbor:",toarray"`
	Blocks, Free, Available, Files, FreeFiles uint64
	BlockSize                                 uint32
}

// Reply answers a Request. The bytes of a Read travel beside it.
type Reply struct {
	Failure uint32  `cbor:"1,keyasint,omitempty"` // an errno
	Attr    *Attr   `cbor:"2,keyasint,omitempty"`
	Entries []Entry `cbor:"3,keyasint,omitempty"`
	More    bool    `cbor:"4,keyasint,omitempty"` // further entries follow
	Text    string  `cbor:"5,keyasint,omitempty"` // a link's target, or what RollBack, Mark or Resume has to say
	Space   *Space  `cbor:"7,keyasint,omitempty"`
	Lock    *Lock   `cbor:"8,keyasint,omitempty"`
	// Watched means that a change would start a new edition of the host image,
	// so the reply may be cached for long.
	Watched bool   `cbor:"9,keyasint,omitempty"`
	Hidden  string `cbor:"10,keyasint,omitempty"` // exists on the head, and was not shown
	Private string `cbor:"11,keyasint,omitempty"` // was changed for this attempt only
	// Neighbour and Digest take the place of a chunk's bytes.
	Neighbour *chunk.Referral `cbor:"12,keyasint,omitempty"`
	Digest    job.Digest      `cbor:"13,keyasint,omitzero"`
}

// Errno is zero if the request succeeded.
func (r Reply) Errno() syscall.Errno { return syscall.Errno(r.Failure) }

// Within reports whether the clean path is dir or lies beneath it.
func Within(path, dir string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

// WithinAny reports whether path is Within one of dirs.
func WithinAny(path string, dirs []string) bool {
	for _, dir := range dirs {
		if Within(path, dir) {
			return true
		}
	}
	return false
}

// AboveAny reports whether one of paths is Within dir.
func AboveAny(dir string, paths []string) bool {
	for _, path := range paths {
		if Within(path, dir) {
			return true
		}
	}
	return false
}

// Likeness is what two copies of a package's file have in common. It is zero for a directory.
type Likeness struct {
	_     struct{} `cbor:",toarray"`
	Size  uint64
	Mtime Time
}

// Likeness gives the file's.
func (a *Attr) Likeness() Likeness {
	if a.Mode&syscall.S_IFMT == syscall.S_IFDIR {
		return Likeness{}
	}
	return Likeness{Size: a.Size, Mtime: a.Mtime}
}
