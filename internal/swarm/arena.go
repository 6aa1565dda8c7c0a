package swarm

import (
	"bytes"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"nightgrid/internal/chunk"
	"nightgrid/internal/job"
)

// maxCached bounds the index, which the kernel cannot take back: 5 MiB for up to 8 GiB.
const maxCached = 1 << 16

// arena keeps chunks in a ring of pages that the kernel may take back at any
// moment (MADV_FREE). A node has no swap, so tmpfs would hold on to them, and
// the page cache of a mount ends with its job.
type arena struct {
	mu      sync.RWMutex
	memory  []byte
	written int64 // since the start; the ring holds the last len(memory) bytes
	slots   map[job.Digest]slot
	order   []job.Digest
}

type slot struct {
	at   int64
	size int32
	// filled counts its pages that are not all zeros. A page that was taken
	// back reads as zeros for good, so the count falls.
	filled int32
}

func newArena(size int64) (*arena, error) {
	memory, err := unix.Mmap(-1, 0, pages(int(max(size, 2*chunk.MaxPacked))), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // fails only where there are none
	return &arena{memory: memory, slots: map[job.Digest]slot{}}, nil
}

func pages(size int) int { return (size + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1) }

func filled(data []byte) (count int32) {
	for page := range slices.Chunk(data, os.Getpagesize()) {
		if len(bytes.TrimLeft(page, "\x00")) > 0 {
			count++
		}
	}
	return count
}

func (a *arena) overwritten(s slot) bool { return a.written-s.at > int64(len(a.memory)) }

func (a *arena) put(name job.Digest, data chunk.Packed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	size, ring := int64(pages(len(data))), int64(len(a.memory))
	if left := ring - a.written%ring; left < size {
		a.written += left
	}
	place := a.memory[a.written%ring:][:size]
	_ = unix.Madvise(place, unix.MADV_POPULATE_WRITE) // one call is cheaper than a fault for each page
	copy(place, data)
	_ = unix.Madvise(place, unix.MADV_FREE) // every supported kernel has it
	if _, known := a.slots[name]; !known {
		a.order = append(a.order, name)
	}
	a.slots[name] = slot{a.written, int32(len(data)), filled(data)}
	a.written += size
	for len(a.order) > maxCached || a.overwritten(a.slots[a.order[0]]) {
		delete(a.slots, a.order[0])
		a.order = a.order[1:]
	}
}

// get copies a chunk into buffer. With no buffer it only looks.
func (a *arena) get(name job.Digest, buffer []byte) (data chunk.Packed, found bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	s, found := a.slots[name]
	if !found || a.overwritten(s) {
		return nil, false
	}
	place := a.memory[s.at%int64(len(a.memory)):][:s.size]
	data = buffer[:copy(buffer, place)]
	// After the copy, so that a page cannot go in between.
	return data, filled(place) == s.filled
}
