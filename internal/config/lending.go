package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"nightgrid/internal/files"
	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/pilot"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
	"nightgrid/internal/tomlfile"
)

type lendTable struct {
	Room         tomlfile.Texts `toml:"room" example:"'Lab 1'"`
	To           string         `toml:"to" example:"'slurm'"`
	Directory    string         `toml:"directory" example:"'/etc/nightgrid/slurm'"`
	Image        string         `toml:"image" example:"'htcondor'"`
	Paths        tomlfile.Texts `toml:"paths" example:"['/home']"`
	After        string         `toml:"after" example:"'2m'"`
	Drain        string         `toml:"drain" example:"'5m'"`
	TrustNetwork bool           `toml:"trust_network" example:"true"`
}

// PoolOf gives the pool that a room is lent to, or nil.
func (c *Config) PoolOf(name job.RoomName) *pilot.Pool {
	if at := slices.IndexFunc(c.Pools, func(p *pilot.Pool) bool { return slices.Contains(p.Rooms, name) }); at >= 0 {
		return c.Pools[at]
	}
	return nil
}

func (t lendTable) parse(s *tomlfile.Source, prefix string, c *Config) *pilot.Pool {
	const longestDrain = 12 * time.Hour
	p := &pilot.Pool{Image: job.Image(strings.ToLower(strings.TrimSpace(t.Image))), After: 2 * time.Minute, Drain: 5 * time.Minute, TrustNetwork: t.TrustNetwork}
	tomlfile.SetEach(s, prefix+"room", t.Room, func(text string) (job.RoomName, error) {
		name := room.Normal(job.RoomName(text))
		if _, known := c.Room(name); !known && name != job.DefaultRoom {
			return name, fmt.Errorf("no [[room]] is called %.70q; name one that is, or default", text)
		} else if c.PoolOf(name) != nil {
			return name, fmt.Errorf("an earlier [[lend]] has %s; lend a room to one pool", name)
		}
		return name, nil
	}, &p.Rooms)
	tomlfile.SetEach(s, prefix+"paths", t.Paths, func(text string) (string, error) {
		path, err := parseAbsolute(text)
		if err == nil && !slices.ContainsFunc(c.Shares, func(share link.Share) bool { return files.Within(path, share.Path) }) {
			err = fmt.Errorf("another pool's jobs get files only from a file server; add an [[nfs]] for %s", path)
		}
		return path, err
	}, &p.Paths)
	tomlfile.Set(s, prefix+"directory", t.Directory, parseAbsolute, &p.Directory)
	tomlfile.Set(s, prefix+"after", t.After, quantity.ParseDuration, &p.After)
	tomlfile.Set(s, prefix+"drain", t.Drain, quantity.ParseDuration, &p.Drain)
	switch p.System = pilot.System(strings.Replace(strings.ToLower(strings.TrimSpace(t.To)), "htcondor", "condor", 1)); {
	case p.Rooms == nil:
		s.Reject(prefix+"room", errors.New(`each [[lend]] needs one, such as room = "Lab 1"`))
	case p.System != pilot.Slurm && p.System != "condor":
		s.Reject(prefix+"to", errors.New(`write "slurm" or "htcondor"`))
	case p.Directory == "":
		s.Reject(prefix+"directory", errors.New("each [[lend]] needs the one that holds the pool's config and keys"))
	case p.Drain < time.Second || p.Drain > longestDrain:
		s.Reject(prefix+"drain", errors.New("write a time from 1s to 12h"))
	case p.System != pilot.Slurm:
		p.System = pilot.HTCondor
	}
	return p
}
