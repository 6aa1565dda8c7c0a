package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/room"
	"nightgrid/internal/slurm/hostlist"
)

// everywhere is the default partition of a site with several rooms.
const everywhere job.RoomName = "all"

// partitions lists the rooms, after the default partition if that is none of them.
func partitions(rooms []api.Room) (names []job.RoomName) {
	for _, r := range rooms {
		names = append(names, r.Name)
	}
	if len(names) == 1 {
		return names
	}
	whole := everywhere
	for slices.Contains(names, whole) {
		whole += "-rooms"
	}
	return slices.Insert(names, 0, whole)
}

func (c *call) partitions() ([]job.RoomName, error) {
	rooms, err := c.client.Rooms(c.context())
	return partitions(rooms), err
}

// place narrows the choice of nodes. It leaves no memory as wholeNode.
func (r *request) place(c *call, s *api.Submission) (err error) {
	if r.memory == wholeNode || r.memoryPerCPU == wholeNode {
		r.memory, r.memoryPerCPU, r.exclusive = 0, 0, true
	}
	s.Exclusive = r.exclusive
	if s.Only, err = hostlist.Expand(r.nodeList); err != nil {
		return fmt.Errorf("--nodelist: %w", err)
	} else if s.Avoid, err = hostlist.Expand(r.exclude); err != nil {
		return fmt.Errorf("--exclude: %w", err)
	} else if r.partition == "" {
		return nil
	}
	known, err := c.partitions()
	if err != nil {
		return err
	}
	var wanted []job.RoomName
	for name := range strings.SplitSeq(r.partition, ",") {
		if normal := room.Normal(job.RoomName(name)); slices.Contains(known, normal) {
			wanted = append(wanted, normal)
		} else {
			return fmt.Errorf("invalid partition specified: %.70s; name one of %.500s, or none", name, job.Join(known))
		}
	}
	switch {
	case len(known) > 1 && slices.Contains(wanted, known[0]):
	case len(wanted) == 1:
		s.Room = wanted[0]
	default:
		var nodes []api.Node
		nodes, err = c.client.Nodes(c.context())
		for _, node := range nodes {
			if !slices.Contains(wanted, node.Room) {
				s.Avoid = append(s.Avoid, node.Name)
			}
		}
	}
	return err
}

func (r *request) await(s *api.Submission) error {
	if strings.Contains(r.dependency, "?") {
		return errors.New("--dependency: a choice with ? is not supported; a job waits for all that it names")
	}
	for _, item := range items(strings.ToLower(r.dependency)) {
		switch kind, _, _ := strings.Cut(item, ":"); {
		case kind == "singleton":
			s.Singleton = true
		case kind == "afterok" || kind == "afternotok" || kind == "afterany":
			s.After = append(s.After, item)
		case strings.Trim(item, "0123456789_") == "" && len(s.After) > 0:
			s.After[len(s.After)-1] += ":" + item
		case strings.Trim(item, "0123456789_") == "":
			s.After = append(s.After, "afterany:"+item)
		default:
			return fmt.Errorf("--dependency: %.40s is not supported; use afterok, afternotok, afterany or singleton", cmp.Or(kind, item))
		}
	}
	return nil
}
