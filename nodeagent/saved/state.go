// Package saved is a job's saved state as a node sees it: a directory whose
// files are on the head. CRIU writes and reads it like any other, and no more
// than a few blocks are ever in the node's memory.
//
// A file is a list of blocks, each compressed with S2 and checked by a CRC. The
// manifest lists the files, and the head's journal the manifest's blocks.
package saved

import (
	"cmp"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"sort"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/klauspost/compress/s2"
	"golang.org/x/sync/errgroup"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/wire"
)

const (
	format    = 1
	blockSize = 256 << 10
	// A reader gets blocksAhead in advance, and all of them share cachedBlocks.
	blocksAhead, cachedBlocks = 2 * lanes, 48
)

// KeptPrefix starts the names of the files that a task's saves share.
const KeptPrefix = "kept-"

// ErrDamaged is a block that is missing or not as it was written.
var ErrDamaged = errors.New("its saved state is damaged")

// manifest has Notes for whoever has made the save.
type manifest struct {
	Format int              `cbor:"1,keyasint"`
	Files  map[string]*file `cbor:"2,keyasint"`
	Notes  []byte           `cbor:"3,keyasint"`
}

type file struct {
	Pack   job.Pack     `cbor:"1,keyasint"`
	Mode   uint32       `cbor:"2,keyasint"`
	Blocks []*job.Block `cbor:"3,keyasint"`
	tail   []byte       // not yet in a block
}

func (f *file) size() int64 {
	if len(f.Blocks) == 0 {
		return int64(len(f.tail))
	}
	return f.Blocks[len(f.Blocks)-1].End + int64(len(f.tail))
}

// State is one save, being written or read.
type State struct {
	remote *Remote
	id     job.SaveID
	sealed bool // a job may hold its files, and must not change them
	blocks *lru.Cache[*job.Block, func() ([]byte, error)]

	writing sync.Mutex // guards files, and is held while a block waits for a lane
	files   map[string]*file
	flying  errgroup.Group

	mu      sync.Mutex
	ends    map[job.Pack]int64
	failure error
}

// New starts an empty state.
func New(remote *Remote, id job.SaveID) *State {
	s := &State{remote: remote, id: id, files: map[string]*file{}, ends: map[job.Pack]int64{}}
	s.blocks, _ = lru.New[*job.Block, func() ([]byte, error)](cachedBlocks)
	s.flying.SetLimit(lanes)
	return s
}

// Open reads a save's manifest, and gives the notes that were sealed into it.
func Open(remote *Remote, save *job.Save) (s *State, notes []byte, err error) {
	s = New(remote, save.ID)
	list := &file{Pack: job.Pack{Save: save.ID}}
	for _, block := range save.Manifest {
		list.Blocks = append(list.Blocks, &block)
	}
	encoded, err := s.read(list, make([]byte, list.size()), 0)
	if err != nil {
		return nil, nil, err
	}
	m, err := wire.Unmarshal[manifest](encoded)
	if err != nil || m.Format != format {
		return nil, nil, errors.New("its saved state is from a later release than this node's")
	}
	s.files, s.sealed = m.Files, true
	return s, m.Notes, nil
}

// Failure is the first thing that went wrong between the node and the head's disk.
func (s *State) Failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

func (s *State) fail(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = cmp.Or(s.failure, err)
	return err
}

// Kept names the files that a later save need not write again.
func (s *State) Kept() (names []string) {
	if s == nil {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.files)), func(name string) bool { return !strings.HasPrefix(name, KeptPrefix) })
}

// Share takes over some of an earlier state's Kept files.
func (s *State) Share(earlier *State, names []string) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for _, name := range names {
		if s.files[name] == nil && earlier != nil {
			s.files[name] = earlier.files[name]
		}
	}
}

// Rest frees the blocks that were read.
func (s *State) Rest() { s.blocks.Purge() }

func sum(packed []byte) uint32 { return crc32.Checksum(packed, crc32.MakeTable(crc32.Castagnoli)) }

func (s *State) write(f *file, data []byte) {
	for len(data) > 0 {
		part := min(len(data), blockSize-len(f.tail))
		if f.tail, data = append(f.tail, data[:part]...), data[part:]; len(f.tail) == blockSize {
			s.flush(f)
			f.tail = make([]byte, 0, blockSize)
		}
	}
}

func (s *State) flush(f *file) {
	plain, block := f.tail, &job.Block{End: f.size()}
	if f.tail = nil; len(plain) == 0 {
		return
	}
	f.Blocks = append(f.Blocks, block)
	s.flying.Go(func() error {
		buffer := wire.Borrow()
		defer wire.Return(buffer)
		buffer.Grow(link.MaxBlock)
		packed := s2.Encode(buffer.AvailableBuffer(), plain)
		block.Size, block.Sum = len(packed), sum(packed)
		s.mu.Lock()
		block.Offset, s.ends[f.Pack] = s.ends[f.Pack], s.ends[f.Pack]+int64(len(packed))
		s.mu.Unlock()
		_, err := s.remote.call(link.SaveRequest{Op: link.Put, Pack: f.Pack, Offset: block.Offset}, packed)
		return s.fail(err)
	})
}

// Seal sends all that is left and the manifest, and describes the save for Commit.
func (s *State) Seal(notes []byte) (*job.Save, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	list := &file{Pack: job.Pack{Save: s.id}}
	save := &job.Save{ID: s.id, Packs: []job.Pack{list.Pack}}
	for _, f := range s.files {
		if len(f.tail) > 0 {
			s.flush(f)
		}
		if len(f.Blocks) > 0 && !slices.Contains(save.Packs, f.Pack) {
			save.Packs = append(save.Packs, f.Pack)
		}
	}
	if err := s.flying.Wait(); err != nil {
		return nil, err
	}
	encoded, err := wire.Marshal(manifest{format, s.files, notes})
	s.write(list, encoded)
	s.flush(list)
	if err = errors.Join(err, s.flying.Wait()); err != nil {
		return nil, err
	}
	for _, block := range list.Blocks {
		save.Manifest = append(save.Manifest, *block)
	}
	for _, end := range s.ends {
		save.Sent += quantity.Bytes(end)
	}
	return save, nil
}

func (s *State) read(f *file, dest []byte, offset int64) ([]byte, error) {
	dest = dest[:max(0, min(int64(len(dest)), f.size()-offset))]
	for rest := dest; len(rest) > 0; {
		at := sort.Search(len(f.Blocks), func(i int) bool { return f.Blocks[i].End > offset })
		if at == len(f.Blocks) {
			return nil, errors.New("the file is still being written")
		}
		wanted := s.fetch(f.Pack, f.Blocks[at])
		for _, block := range f.Blocks[at+1 : min(len(f.Blocks), at+1+blocksAhead)] {
			s.fetch(f.Pack, block)
		}
		plain, err := wanted()
		skip := int64(len(plain)) - (f.Blocks[at].End - offset)
		if err != nil || skip < 0 {
			return nil, s.fail(cmp.Or(err, ErrDamaged))
		}
		n := copy(rest, plain[skip:])
		rest, offset = rest[n:], offset+int64(n)
	}
	return dest, nil
}

// fetch starts to get a block, unless that has been done.
func (s *State) fetch(pack job.Pack, block *job.Block) func() ([]byte, error) {
	if get, known := s.blocks.Get(block); known {
		return get
	}
	get := sync.OnceValues(func() ([]byte, error) {
		packed, err := s.remote.call(link.SaveRequest{Op: link.Get, Pack: pack, Offset: block.Offset, Size: block.Size}, nil)
		if err != nil || sum(packed) != block.Sum {
			return nil, cmp.Or(err, ErrDamaged)
		}
		if size, err := s2.DecodedLen(packed); err != nil || size > blockSize {
			return nil, ErrDamaged
		}
		return s2.Decode(nil, packed)
	})
	s.blocks.Add(block, get)
	go get() //nolint:errcheck // whoever needs the block sees the error
	return get
}
