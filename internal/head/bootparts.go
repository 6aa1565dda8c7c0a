package head

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"nightgrid/images"
	"nightgrid/initramfs"
	"nightgrid/internal/link"
)

const agentName = "nightgrid-agent"

// bootParts keeps the large parts of an initramfs, and builds them again when
// their files change, so that a new kit or agent reaches nodes at their next boot.
type bootParts struct {
	cache  images.Cache
	agents string

	mu       sync.Mutex
	kits     map[images.Arch]*fromFile[*kitParts]
	programs map[images.Arch]*fromFile[[]byte]
}

type kitParts struct {
	*images.Kit
	allDrivers func() ([]byte, error)
}

// fromFile is a value made from one version of a file.
type fromFile[T any] struct {
	version os.FileInfo
	value   T
}

func current[T any](all *map[images.Arch]*fromFile[T], arch images.Arch, file string, build func() (T, error)) (value T, err error) {
	version, err := os.Stat(file)
	if err != nil {
		return value, err
	}
	if old := (*all)[arch]; old != nil && os.SameFile(old.version, version) && old.version.ModTime().Equal(version.ModTime()) {
		return old.value, nil
	}
	if value, err = build(); err != nil {
		return value, err
	}
	if *all == nil {
		*all = map[images.Arch]*fromFile[T]{}
	}
	(*all)[arch] = &fromFile[T]{version, value}
	return value, nil
}

// prepare fetches the kit if need be, so that the first machine need not wait.
func (p *bootParts) prepare(ctx context.Context, arch images.Arch, progress io.Writer) error {
	if _, err := p.agent(arch); err != nil {
		return err
	}
	_, err := p.cache.Ensure(ctx, arch, progress)
	return err
}

func (p *bootParts) kitParts(arch images.Arch) (*kitParts, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return current(&p.kits, arch, p.cache.Manifest(arch), func() (*kitParts, error) {
		kit, err := p.cache.Open(arch)
		return &kitParts{kit, sync.OnceValues(func() ([]byte, error) { return initramfs.Drivers(kit, kit.Drivers) })}, err
	})
}

func (p *bootParts) kit(arch images.Arch) (*images.Kit, error) {
	parts, err := p.kitParts(arch)
	if err != nil {
		return nil, err
	}
	return parts.Kit, nil
}

func (p *bootParts) agent(arch images.Arch) ([]byte, error) {
	file := filepath.Join(p.agents, agentName)
	if string(arch) != runtime.GOARCH {
		file += "-" + string(arch)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	part, err := current(&p.programs, arch, file, func() ([]byte, error) {
		program, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		return initramfs.Agent(program)
	})
	if err != nil {
		return nil, fmt.Errorf("read the agent that nodes boot: %w; run `make build` or `make install`", err)
	}
	return part, nil
}

// initramfs has the named drivers, or all if none is named.
func (p *bootParts) initramfs(arch images.Arch, drivers []string, ticket link.Ticket) ([][]byte, error) {
	kit, err := p.kitParts(arch)
	if err != nil {
		return nil, err
	}
	parts := make([][]byte, 3)
	if len(drivers) == 0 {
		parts[0], err = kit.allDrivers()
	} else {
		parts[0], err = initramfs.Drivers(kit.Kit, kit.Drivers.Subset(drivers...))
	}
	if err == nil {
		parts[1], err = initramfs.Ticket(ticket)
	}
	if err == nil {
		parts[2], err = p.agent(arch)
	}
	return parts, err
}
