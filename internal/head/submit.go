package head

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/journal"
	"nightgrid/internal/link"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
)

// Limits on a submission.
const (
	maxQueued  = 1_000_000 // jobs in memory; an array is one
	maxName    = 200
	maxKey     = 64
	maxMounts  = 100
	maxSeconds = 10 * 366 * 24 * 3600
	minMemory  = 4 * quantity.MiB
	maxMemory  = 1 << 20 * quantity.TiB
)

func (h *Head) submit(ctx context.Context, who caller, submission api.Submission) (submitted api.Submitted, err error) {
	if os.Geteuid() != 0 && int(who.UID) != os.Geteuid() {
		return submitted, &api.Error{Status: http.StatusForbidden, Message: "this head does not run as root, so it takes only its own user's jobs"}
	}
	owner, err := h.accounts.Owner(ctx, who.Credentials)
	if err != nil {
		return submitted, err
	}
	j, err := newJob(owner, atHome(owner, submission))
	if err == nil {
		submitted.Note, err = h.wishes(j.Spec, submission.Notify)
	}
	if err == nil {
		err = h.locate(ctx, who, j.Spec)
	}
	if err == nil {
		err = who.inside.confine(j.Spec)
	}
	if err != nil {
		return submitted, badRequest(err)
	}
	if j.Spec.Sleeps && len(h.sharesFor(j.Spec)) > 0 {
		j.Spec.Sleeps = false // the head cannot tell what becomes of its files
	}
	err = h.journal.Update(func(tx *journal.Tx) error {
		var repeated bool
		if submitted.ID, repeated = tx.Queue.Submitted(who.UID, j.Key); repeated {
			return nil
		}
		if tx.Queue.Len() >= maxQueued {
			return badRequest(fmt.Errorf("the queue holds its limit of %d jobs; wait, or submit many tasks as one --array", maxQueued))
		}
		if err := h.pinImage(who, j.Spec); err != nil {
			return err
		}
		if submission.Singleton {
			if err := awaitNamesakes(tx.State, j); err != nil {
				return err
			}
		}
		if err := h.admit(tx, who, j); err != nil || submission.Trial {
			return err
		}
		if j.Spec.Image == job.DebianImage {
			h.fetches.nativeDebian.Store(true)
		}
		j.ID, j.Submitted = tx.Queue.LastID()+1, tx.Now
		submitted.ID = j.ID
		tx.DoQueue(scheduler.Change{Add: j})
		tx.After(func() {
			if h.metrics.submitted.Inc(); j.Spec.Attached {
				h.attached.add(j.ID)
			}
		})
		return nil
	})
	return submitted, err
}

// atHome completes a submission from a machine that has other files and software.
func atHome(owner job.Owner, s api.Submission) api.Submission {
	if !s.AtHome {
		return s
	}
	home := cmp.Or(owner.Home, "/")
	within := func(dir, name api.Text) api.Text {
		if path.IsAbs(string(name)) {
			return api.Text(path.Clean(string(name)))
		}
		return api.Text(path.Join(string(dir), string(name)))
	}
	s.Dir = within(api.Text(home), s.Dir)
	for i, mount := range s.Mounts {
		s.Mounts[i] = within(s.Dir, mount)
	}
	usual := []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + home, "USER=" + owner.Name, "LOGNAME=" + owner.Name, "LANG=C.UTF-8"}
	s.Env, s.Umask = append(api.Convert[api.Text](usual), s.Env...), cmp.Or(s.Umask, 0o022)
	return s
}

func newJob(owner job.Owner, s api.Submission) (*scheduler.Job, error) {
	if err := cmp.Or(checkSubmission(s), checkShape(s.Shape, s.CPUs)); err != nil {
		return nil, err
	}
	program := api.Text("workflow")
	if len(s.Command) > 0 {
		program = s.Command[0]
	}
	spec := &job.Spec{
		Name: printable(cmp.Or(s.Name, path.Base(string(program))), maxName), Owner: owner,
		Args: api.Convert[string](s.Command), Env: job.NewEnvironment(api.Convert[string](s.Env)), Dir: string(s.Dir), Umask: s.Umask & 0o777,
		CPUs: cmp.Or(s.CPUs, s.Shape.CPUs()), Shape: s.Shape, Through: s.Through, Memory: s.Memory, Time: time.Duration(s.Seconds * float64(time.Second)),
		Output: string(s.Output), Mounts: api.Convert[string](s.Mounts), Attached: s.Attached, Stdin: s.Stdin && s.Attached,
		Image: job.Image(printable(strings.ToLower(string(s.Image)), 2*maxName)), Scratch: s.Scratch, IO: s.IO, Room: room.Normal(s.Room),
	}
	for _, l := range s.Links {
		spec.Links = append(spec.Links, job.Link{Path: string(l.Path), Target: string(l.Target)})
	}
	j, err := withScheduling(spec, s)
	if err = cmp.Or(err, withBatch(spec, s)); err != nil {
		return nil, err
	}
	j.NotBefore = s.NotBefore
	return j, checkOutputs(j)
}

func checkSubmission(s api.Submission) error {
	hasNUL := func(text api.Text) bool { return strings.ContainsRune(string(text), 0) }
	switch {
	case s.Workflow == nil && (len(s.Command) == 0 || s.Command[0] == ""):
		return errors.New("there is no command; name a program to run")
	case slices.ContainsFunc(slices.Concat(s.Command, s.Env, s.Mounts, []api.Text{s.Dir, s.Output}), hasNUL):
		return errors.New("an argument, a variable or a path holds a NUL byte, which Linux cannot pass on")
	case s.CPUs < 0 || s.CPUs > link.MaxCPUs && max(s.Nodes, s.Tasks) < 2:
		return fmt.Errorf("no node has %d CPUs; give --cpus a number from 1 to the size of one node", s.CPUs)
	case s.Memory != 0 && s.Memory < minMemory:
		return fmt.Errorf("no program starts in %v of memory; give --mem %v or more", s.Memory, minMemory)
	case s.Seconds < 0 || s.Seconds > maxSeconds:
		return errors.New("the time limit must lie between zero and ten years")
	case len(s.Mounts) > maxMounts || len(s.Links) > 2*maxMounts:
		return fmt.Errorf("a job can have %d mounts; mount a directory that holds them instead", maxMounts)
	case s.Scratch < 0 || s.IO < 0 || max(s.Memory, s.Scratch) > maxMemory:
		return errors.New("no node has that much memory; give --mem, --scratch and --io sizes such as 2G")
	case s.Priority < -api.MaxPriority || s.Priority > api.MaxPriority:
		return fmt.Errorf("there is no priority %d; give --priority a number from -%d to %[2]d", s.Priority, api.MaxPriority)
	case s.Retries < 0 || s.Retries > api.MaxRetries:
		return fmt.Errorf("a task cannot be retried %d times; give --retries a number from 0 to %d", s.Retries, api.MaxRetries)
	case len(s.Key) > maxKey || len(s.Name) > maxName:
		return fmt.Errorf("a name can have %d bytes and a key %d; shorten it", maxName, maxKey)
	}
	return nil
}

// printable keeps a user's or a node's text from steering someone's terminal.
func printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text[:min(len(text), limit)])
}
