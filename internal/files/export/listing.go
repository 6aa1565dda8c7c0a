package export

import (
	"bytes"
	"encoding/binary"
	"path"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"nightgrid/internal/files"
)

const entriesPerReply = 2048

// listing keeps a directory between the requests that page through it.
type listing struct {
	dir     string
	entries []files.Entry
}

func (s *session) readDir(r *files.Request) error {
	if r.Target == "" || s.listing.dir != r.Path {
		entries, err := s.list(r.Path)
		if err != nil {
			return err
		}
		if r.Size > 0 && len(entries) > int(r.Size) {
			return unix.E2BIG
		}
		if len(entries) <= files.MaxDescribed {
			s.describe(r.Path, entries)
		}
		s.listing = listing{r.Path, entries}
	}
	entries := s.listing.entries
	entries = entries[sort.Search(len(entries), func(i int) bool { return entries[i].Name > r.Target }):]
	s.reply.Entries = entries[:min(len(entries), entriesPerReply)]
	if s.reply.More = len(entries) > entriesPerReply; !s.reply.More {
		s.listing = listing{}
	}
	return nil
}

// describe leaves out what it cannot tell, which the node then asks for by name.
func (s *session) describe(dir string, entries []files.Entry) {
	look := s.stat
	if s.view.Image {
		look = s.statImage
	}
	for i, entry := range entries {
		if attr, err := look(&files.Request{Path: path.Join(dir, entry.Name)}); err == nil {
			entries[i].Attr = attr
		}
	}
}

// list gives the entries that the view shows, by name.
func (s *session) list(dir string) (entries []files.Entry, err error) {
	if _, err := s.find(dir); err != nil {
		return nil, err
	}
	zone := s.zone(dir)
	if zone == private || dir == s.view.Home {
		// Most directories have no private twin.
		entries, _ = s.privatePlace(dir).list()
	}
	if zone == shared || s.showsThrough(dir) {
		heads, err := place{s.root, dir}.list()
		if err != nil && (zone == shared || !gone(err)) {
			return nil, err
		}
		entries = append(entries, slices.DeleteFunc(heads, func(e files.Entry) bool { return !s.lists(path.Join(dir, e.Name)) })...)
	}
	slices.SortStableFunc(entries, func(a, b files.Entry) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(entries, func(a, b files.Entry) bool { return a.Name == b.Name }), nil
}

func (s *session) lists(name string) bool {
	zone := s.zone(name)
	if zone == shared && s.view.Image && files.Within(name, "/etc") {
		// Only here are unreadable files usual enough to be worth a look each.
		attr, err := place{s.root, name}.stat()
		return err == nil && worldReadable(attr)
	}
	return zone == shared || zone == private && s.showsThrough(name)
}

// list reads a directory itself, because os.ReadDir drops the inode numbers.
func (p place) list() (entries []files.Entry, err error) {
	dir, err := p.open(unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	var st unix.Stat_t
	if err := unix.Fstat(descriptor(dir), &st); err != nil {
		return nil, err
	}
	buffer := make([]byte, 32<<10)
	for {
		n, err := unix.Getdents(descriptor(dir), buffer)
		if n <= 0 {
			return entries, err
		}
		// Each struct linux_dirent64 is: inode 8, offset 8, length 2, type 1, name.
		for record := buffer[:n]; len(record) > 0; record = record[binary.NativeEndian.Uint16(record[16:]):] {
			name, _, _ := bytes.Cut(record[19:], []byte{0})
			if name := string(name); name != "." && name != ".." {
				number := inodeNumber(binary.NativeEndian.Uint64(record), unix.Major(st.Dev), unix.Minor(st.Dev))
				entries = append(entries, files.Entry{Name: name, Type: uint32(record[18]) << 12, Number: number})
			}
		}
	}
}
