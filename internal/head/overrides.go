package head

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"sync"

	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/room"
	"nightgrid/internal/wire"
)

// unsavedOverrides give a room back although the journal cannot be written. They hold until it has them.
type unsavedOverrides struct {
	mu, keeping sync.Mutex
	rooms       map[job.RoomName]room.Override
	dir         *stateDir
}

const overridesName = "overrides"

func (u *unsavedOverrides) open(dir *stateDir) error {
	u.dir, u.rooms = dir, map[job.RoomName]room.Override{}
	encoded, err := os.ReadFile(dir.private(overridesName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		u.rooms, err = wire.Unmarshal[map[job.RoomName]room.Override](encoded)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w; delete it, and set the rooms again", dir.private(overridesName), err)
	}
	return nil
}

// keep lets them outlast a restart, unless the disk is full.
func (u *unsavedOverrides) keep() {
	u.keeping.Lock()
	defer u.keeping.Unlock()
	u.mu.Lock()
	encoded, _ := wire.Marshal(u.rooms)
	none := len(u.rooms) == 0
	if u.mu.Unlock(); none {
		_ = os.Remove(u.dir.private(overridesName))
	} else {
		_ = u.dir.write(overridesName, encoded)
	}
}

func (u *unsavedOverrides) exist() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.rooms) > 0
}

func (u *unsavedOverrides) get(name job.RoomName) (override room.Override, found bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	override, found = u.rooms[name]
	return override, found
}

func (u *unsavedOverrides) put(name job.RoomName, override room.Override) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.rooms[name] = override
}

func (u *unsavedOverrides) drop(name job.RoomName) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.rooms, name)
}

// notIn drops those that the state has, or has replaced, and gives the rest.
func (u *unsavedOverrides) notIn(state *journal.State) map[job.RoomName]room.Override {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.rooms, func(name job.RoomName, override room.Override) bool {
		return !override.Since.After(state.Rooms[name].Override.Since)
	})
	return maps.Clone(u.rooms)
}
