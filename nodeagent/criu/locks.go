package criu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"nightgrid/internal/files"
	"nightgrid/internal/files/mount"
)

// Locks on the head's files are held on the head, where CRIU cannot see them. They
// are added to its image of locks, and each process then takes its own again.

// The numbers of that image.
const (
	imageMagic, locksMagic = 0x54564319, 0x54323616
	posixLock, flockLock   = 1, 2
)

func encodeLocks(locks []mount.HeldLock, uses []use, device uint64) (entries []byte) {
	for _, lock := range locks {
		holders := slices.DeleteFunc(slices.Clone(uses), func(u use) bool {
			return u.fd < 0 || u.Ino != lock.Inode || unix.Mkdev(u.Dev_major, u.Dev_minor) != device ||
				!lock.Flock && lock.Type != unix.F_UNLCK && u.flags&unix.O_ACCMODE == map[uint32]int{unix.F_RDLCK: unix.O_WRONLY, unix.F_WRLCK: unix.O_RDONLY}[lock.Type]
		})
		if len(holders) == 0 {
			continue // it is being closed
		}
		// If the one who asked has ended, as flock(1) does, the oldest holds it.
		taker, _ := strconv.Atoi(valueIn(fmt.Sprintf("/proc/%d/status", lock.Thread), "Tgid:"))
		holder := holders[max(0, slices.IndexFunc(holders, func(u use) bool { return u.pid == taker }))]
		inside, _ := strconv.ParseUint(valueIn(fmt.Sprintf("/proc/%d/status", holder.pid), "NSpid:"), 10, 32)
		kind, length := uint64(posixLock), lock.End-lock.Start+1
		if lock.Flock {
			kind = flockLock
		}
		if lock.End == files.LockToEnd {
			length = 0
		}
		var entry []byte
		for field, value := range []uint64{kind, uint64(lock.Type), inside, uint64(holder.fd), lock.Start, length} {
			entry = protowire.AppendVarint(protowire.AppendTag(entry, protowire.Number(field+1), protowire.VarintType), value)
		}
		entries = append(binary.NativeEndian.AppendUint32(entries, uint32(len(entry))), entry...)
	}
	return entries
}

func addLocks(entries []byte) error {
	const image = stateDir + "/filelocks.img"
	if len(entries) == 0 {
		return nil
	}
	if _, err := os.Stat(image); err != nil {
		entries = append(binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, imageMagic), locksMagic), entries...)
	}
	file, err := os.OpenFile(image, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(entries)
	return errors.Join(err, file.Close())
}
