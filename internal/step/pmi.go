package step

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"nightgrid/internal/job"
)

// Limits of PMI-1, the protocol by which MPICH's ranks find one another.
const (
	maxKey, maxValue = 64, 1024
	maxPMILine       = 4096
	maxKeysOfRank    = 4096
)

// pmiServer is a step's table of keys and its barrier.
type pmiServer struct {
	reply     func(rank int, line string)
	name      string
	values    map[string]string
	ranks     []pmiRank
	atBarrier int
	used      bool
	deserter  error // the first rank that has ended while the others may count on it

	// failure ends the step, with status.
	failure error
	status  int
}

type pmiRank struct {
	partial                   string
	joined, waiting, finished bool
}

func newPMIServer(places []Place, reply func(rank int, line string)) *pmiServer {
	p := &pmiServer{reply: reply, name: "nightgrid_" + rand.Text(), values: map[string]string{}}
	var blocks []string
	for first, next := 0, 0; first < len(places); first = next {
		for next = first; next < len(places) && places[next].Tasks == places[first].Tasks; next++ {
			p.ranks = append(p.ranks, make([]pmiRank, places[next].Tasks)...)
		}
		blocks = append(blocks, fmt.Sprintf("(%d,%d,%d)", first, next-first, places[first].Tasks))
	}
	// Without it, the ranks compare their host names.
	if mapping := "(vector," + job.Join(blocks) + ")"; len(mapping) < maxValue {
		p.values["PMI_process_mapping"] = mapping
	}
	return p
}

func (p *pmiServer) fail(status int, why error) {
	if p.failure == nil {
		p.failure, p.status = why, status
	}
}

func (p *pmiServer) hear(rank int, data []byte) {
	lines := strings.Split(p.ranks[rank].partial+string(data), "\n")
	if p.ranks[rank].partial = lines[len(lines)-1]; slices.ContainsFunc(lines, func(line string) bool { return len(line) > maxPMILine }) {
		p.ranks[rank].partial = ""
		p.fail(1, fmt.Errorf("task %d has written more than %d bytes in a line to PMI_FD; if it is no MPI program, add --mpi=none", rank, maxPMILine))
	}
	for _, line := range lines[:len(lines)-1] {
		if p.failure != nil {
			return
		}
		fields := map[string]string{}
		for field := range strings.FieldsSeq(line) {
			name, value, _ := strings.Cut(field, "=")
			fields[name] = value
		}
		if reply := p.answer(rank, fields); reply != "" {
			p.reply(rank, "cmd="+reply+"\n")
		}
	}
}

func (p *pmiServer) answer(rank int, fields map[string]string) (reply string) {
	switch key := fields["key"]; fields["cmd"] {
	case "init":
		if fields["pmi_version"] != "1" {
			p.fail(1, errors.New("the program's MPI wants PMI-2, and srun speaks PMI-1; start it with its own mpirun"))
			return ""
		}
		if p.ranks[rank].joined, p.used = true, true; p.deserter != nil {
			p.fail(1, p.deserter)
		}
		return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
	case "get_maxes":
		return fmt.Sprintf("maxes kvsname_max=256 keylen_max=%d vallen_max=%d", maxKey, maxValue)
	case "get_appnum":
		return "appnum appnum=0"
	case "get_universe_size":
		return fmt.Sprint("universe_size size=", len(p.ranks))
	case "get_my_kvsname":
		return "my_kvsname kvsname=" + p.name
	case "put":
		if len(p.values) > maxKeysOfRank*len(p.ranks) {
			return "put_result rc=-1 msg=too_many_keys"
		}
		p.values[key] = fields["value"]
		return "put_result rc=0 msg=success"
	case "get":
		if value, found := p.values[key]; found {
			return "get_result rc=0 msg=success value=" + value
		}
		return "get_result rc=-1 msg=key_not_found value=unknown"
	case "barrier_in":
		p.enterBarrier(rank)
	case "finalize":
		p.ranks[rank].joined, p.ranks[rank].finished = false, true
		return "finalize_ack"
	case "abort":
		status, _ := strconv.Atoi(fields["exitcode"])
		p.fail(max(1, status&0xff), fmt.Errorf("task %d has called MPI_Abort", rank))
	case "":
		// A script may take the descriptor for its own.
		if fields["mcmd"] != "" {
			p.fail(1, errors.New("srun cannot serve MPI_Comm_spawn; start the program with its own mpirun"))
		}
	default:
		p.fail(1, fmt.Errorf("srun does not serve the PMI command %.40q; start the program with its own mpirun", fields["cmd"]))
	}
	return ""
}

func (p *pmiServer) enterBarrier(rank int) {
	if p.ranks[rank].waiting {
		return
	}
	if p.ranks[rank].waiting, p.atBarrier = true, p.atBarrier+1; p.atBarrier < len(p.ranks) {
		return
	}
	p.atBarrier = 0
	for rank := range p.ranks {
		p.ranks[rank].waiting = false
		p.reply(rank, "cmd=barrier_out\n")
	}
}

// ended fails an MPI program that has lost a rank, as the others would wait for it for ever.
func (p *pmiServer) ended(rank, status int) {
	if p.deserter == nil && (p.ranks[rank].joined || status != 0 && !p.ranks[rank].finished) {
		p.deserter = fmt.Errorf("task %d has ended without MPI_Finalize, so the others are stopped", rank)
	}
	if p.deserter != nil && p.used && len(p.ranks) > 1 {
		p.fail(1, p.deserter)
	}
}
