package head

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"nightgrid/images"
	"nightgrid/initramfs"
	"nightgrid/internal/drivers"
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

// prepare fetches a kit if there is none at all, so that the first machine need not wait.
func (p *bootParts) prepare(ctx context.Context, progress io.Writer) error {
	if _, err := p.agent(images.Native); err != nil {
		return err
	}
	for _, arch := range []images.Arch{images.AMD64, images.ARM64} {
		if _, err := p.kit(arch); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_, err := p.cache.Ensure(ctx, images.Native, progress)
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

func (p *bootParts) versions() map[images.Arch]kitVersion {
	versions := map[images.Arch]kitVersion{}
	for _, arch := range []images.Arch{images.AMD64, images.ARM64} {
		kit, err := p.kit(arch)
		if info, missing := os.Stat(p.cache.Manifest(arch)); err == nil && missing == nil {
			versions[arch] = kitVersion{sha256.Sum256(fmt.Append(nil, kit.Release, kit.Packages)), info.ModTime().UnixNano()}
		}
	}
	return versions
}

func (p *bootParts) agent(arch images.Arch) ([]byte, error) {
	file := filepath.Join(p.agents, agentName)
	if arch != images.Native {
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

// initramfs has the hardware's drivers, or all if it names none.
func (p *bootParts) initramfs(arch images.Arch, hardware link.Hardware, ticket link.Ticket) ([][]byte, error) {
	kit, err := p.kitParts(arch)
	if err != nil {
		return nil, err
	}
	parts, errs := make([][]byte, 4), make([]error, 4)
	parts[0], errs[0] = initramfs.Microcode(kit.Kit, hardware.CPU)
	parts[1], errs[1] = initramfs.Ticket(ticket)
	// Another kernel may have split or renamed a driver.
	if len(hardware.Drivers) == 0 || hardware.Kernel != kit.Release {
		parts[2], errs[2] = kit.allDrivers()
	} else {
		parts[2], errs[2] = initramfs.Drivers(kit.Kit, kit.Drivers.Subset(slices.Concat(hardware.Drivers, ticket.Drivers, drivers.ForSleep())...))
	}
	parts[3], errs[3] = p.agent(arch)
	return parts, errors.Join(errs...)
}
