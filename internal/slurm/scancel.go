package slurm

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"nightgrid/internal/api"
	"nightgrid/internal/cli"
	"nightgrid/internal/job"
)

func scancel(c *call) error {
	var s selection
	var verbose bool
	signal := api.Signal{To: job.Steps}
	ids, err := c.parse(slices.Concat([]option{
		{"u,user=NAME", "only this user's jobs", s.addUsers},
		{"me", "only your own jobs", on(&s.mine)},
		{"n,name=NAME", "only jobs with this name", s.addNames}, {"jobname=NAME", "", s.addNames},
		{"t,state=STATE", "only jobs that are PENDING, or RUNNING", s.addStates},
		{"p,partition=ROOM", "only jobs in this room", list(&s.partitions)},
		{"w,nodelist=NODES", "only jobs on these nodes", s.addNodes},
		{"A,account=NAME", "only jobs with this account", list(&s.accounts)},
		{"s,signal=NAME", "send a signal to the jobs' steps, and cancel nothing", parsed(&signal.Number, job.ParseSignal)},
		{"b,batch", "signal only the script", becomes(&signal.To, job.Script)},
		{"f,full", "signal the script and the steps", becomes(&signal.To, job.Everyone)},
		{"v,verbose", "say what is done", on(&verbose)},
	},
		silent("Q,quiet", "ctld", "H,hurry", "M,clusters=NAMES", "cluster=NAME"),
		refused("list the jobs with squeue, and name them", "i,interactive", "q,qos=NAME", "R,reservation=NAME", "wckey=KEY"),
	), "[ID...]", anyOrder, 1)
	if err = cmp.Or(err, s.addJobs(strings.Join(ids, ","))); err != nil {
		return err
	} else if strings.Contains(strings.Join(ids, ""), ".") {
		return errors.New("a single step cannot be named; end its srun, or name the job")
	}
	refs, err := s.targets(c)
	if err != nil {
		return err
	}
	return c.forEach(refs, 1, func(ref job.Ref) (err error) {
		if signal.Number != 0 && signal.Number != int(syscall.SIGKILL) {
			_, err = c.client.Signal(c.context(), ref, signal)
			return err
		} else if verbose {
			c.say("Terminating job %v", ref)
		}
		if _, err = c.client.Cancel(c.context(), ref); isUnknown(err) && !verbose {
			return nil
		}
		return err
	})
}

func isUnknown(err error) bool {
	refusal, refused := errors.AsType[*api.Error](err)
	return refused && refusal.Status == http.StatusNotFound
}

// targets names an array as a whole if all that is left of it is selected.
func (s *selection) targets(c *call) (refs []job.Ref, err error) {
	if s.states == nil && s.partitions == nil && s.nodes == nil && s.accounts == nil && s.Users == nil && s.Names == nil && !s.mine {
		if s.Jobs == nil {
			return nil, errors.New("No job identification provided") //nolint:staticcheck // Slurm's words
		}
		return s.Jobs, nil
	}
	s.Brief = true
	rows, passes, err := s.candidates(c)
	whole := map[job.ID]bool{}
	for _, ref := range s.Jobs {
		whole[ref.Job] = whole[ref.Job] || ref.Task == nil
	}
	spared := map[job.ID]bool{}
	for _, row := range rows {
		spared[row.Job] = spared[row.Job] || !passes(row) || s.Jobs != nil && !whole[row.Job]
	}
	for _, row := range rows {
		if !spared[row.Job] {
			refs = append(refs, job.Ref{Job: row.Job})
		} else if passes(row) {
			for _, task := range eachTask([]*api.Task{row}) {
				refs = append(refs, refOf(task))
			}
		}
	}
	return slices.Compact(refs), err
}

// forEach makes its calls side by side, so that they share the head's commits. A refusal stops no other.
func (c *call) forEach(refs []job.Ref, refused cli.Exit, do func(job.Ref) error) error {
	const atOnce = 32
	var telling sync.Mutex
	var status error
	calls, ctx := errgroup.WithContext(c.context())
	calls.SetLimit(atOnce)
	for _, ref := range refs {
		if ctx.Err() != nil {
			break
		}
		calls.Go(func() error {
			err := do(ref)
			if _, answered := errors.AsType[*api.Error](err); !answered {
				return err
			}
			telling.Lock()
			defer telling.Unlock()
			c.say("error: %v", err)
			status = refused
			return nil
		})
	}
	err := calls.Wait()
	return cmp.Or(err, status)
}
