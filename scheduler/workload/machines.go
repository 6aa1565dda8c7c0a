package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
)

// MaxMachines bounds a simulated site.
const MaxMachines = 16384

// Room is machines that share a network and a timetable.
type Room struct {
	Name      job.RoomName
	Machines  []Machine
	Bandwidth quantity.Bytes // zero: no limit, and no cost
	Hours     []room.Hours   // of its lessons, in UTC
}

// Machine is a node.
type Machine struct {
	CPUs  int
	Speed float64
}

// MachineName names a site's machines in the order of its rooms.
func MachineName(index int) job.NodeName { return job.NodeName(fmt.Sprintf("m%05d", index+1)) }

func machines(count, cpus int, speed float64) []Machine {
	return slices.Repeat([]Machine{{cpus, speed}}, count)
}

// ParseMachines reads rooms such as 20x4@1.5+10x2,30: a comma starts the next
// room, and 20x4@1.5 is twenty machines with four CPUs of speed 1.5.
func ParseMachines(text string) (rooms []Room, err error) {
	total := 0
	for groups := range strings.SplitSeq(strings.NewReplacer(" ", "", "X", "x", "×", "x", "*", "x").Replace(text), ",") {
		r := Room{Name: job.RoomName(fmt.Sprintf("room-%03d", len(rooms)+1))}
		for group := range strings.SplitSeq(groups, "+") {
			size, speedText, _ := strings.Cut(group, "@")
			countText, cpusText, _ := strings.Cut(size, "x")
			count, _ := strconv.Atoi(countText)
			cpus, _ := strconv.Atoi(cmp.Or(cpusText, "1"))
			speed, _ := strconv.ParseFloat(cmp.Or(speedText, "1"), 64)
			if sane := count > 0 && cpus > 0 && cpus <= link.MaxCPUs && speed >= 0.01 && speed <= 100; !sane {
				return nil, fmt.Errorf("%.40q is not machines; write 20x4@1.5 for twenty with four CPUs of speed 1.5, "+
					"with + between those of one room and a comma between rooms", group)
			}
			if total += min(count, MaxMachines+1); total > MaxMachines {
				return nil, fmt.Errorf("that is more than %d machines; take fewer with more CPUs", MaxMachines)
			}
			r.Machines = append(r.Machines, machines(count, cpus, speed)...)
		}
		rooms = append(rooms, r)
	}
	return rooms, nil
}
