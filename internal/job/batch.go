package job

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Batch is what a job from sbatch or qsub has besides its command. Its paths, and
// Spec.Output, are patterns for Names.Expand.
type Batch struct {
	// Script is run in the place of Args[0], as it was at submission.
	Script string `cbor:"1,keyasint,omitempty"`
	Input  string `cbor:"2,keyasint,omitempty"`
	Error  string `cbor:"3,keyasint,omitempty"` // none: where the output goes
	Append bool   `cbor:"4,keyasint,omitempty"`
	// Comment and Account are only shown.
	Comment string `cbor:"5,keyasint,omitempty"`
	Account string `cbor:"6,keyasint,omitempty"`
}

// Names is what the letters of Slurm's file name patterns stand for.
type Names struct {
	Ref             Ref
	ID              ID // the task's own, if it is an array's
	Name, User      string
	Node            NodeName
	Step            string // none: the batch script
	Rank, NodeIndex int
}

// Expand replaces %A, %a, %j and the others, with widths as in %4a. A backslash turns that off.
func (n Names) Expand(pattern string) string {
	const widest = 10
	if strings.Contains(pattern, `\`) {
		return strings.ReplaceAll(pattern, `\`, "")
	}
	var name strings.Builder
	for {
		before, after, found := strings.Cut(pattern, "%")
		name.WriteString(before)
		if !found {
			return name.String()
		}
		rest := strings.TrimLeft(after, "0123456789")
		width, _ := strconv.Atoi(strings.TrimSuffix(after, rest))
		if value, known := n.letter(rest[:min(1, len(rest))], min(width, widest)); known {
			name.WriteString(value)
			pattern = rest[1:]
		} else {
			name.WriteByte('%')
			pattern = after
		}
	}
}

func (n Names) letter(letter string, width int) (value string, known bool) {
	const noTask = 4294967294 // as Slurm writes it
	number := func(value int64) string { return fmt.Sprintf("%0*d", width, value) }
	id, task := number(int64(cmp.Or(n.ID, n.Ref.Job))), int64(noTask)
	if n.Ref.Task != nil {
		if task = int64(*n.Ref.Task); n.ID == 0 {
			id += "_" + strconv.Itoa(*n.Ref.Task)
		}
	}
	value, known = map[string]string{
		"%": "%", "A": number(int64(n.Ref.Job)), "a": number(task), "j": id, "J": strings.TrimSuffix(id+"."+n.Step, "."), "s": cmp.Or(n.Step, "batch"),
		"x": n.Name, "u": n.User, "N": string(n.Node), "n": number(int64(n.NodeIndex)), "t": number(int64(n.Rank)),
	}[letter]
	return value, known
}

// Streams gives the files that an attempt reads and writes. Any of them may be "".
func (s *Spec) Streams(ref Ref, id ID, node NodeName) (input, output, errorOutput string) {
	if s.Batch == nil {
		return "", s.OutputPath(Attempt{Job: ref.Job, Task: *cmp.Or(ref.Task, new(0))}), ""
	}
	names := Names{Ref: ref, ID: id, Name: s.Name, User: s.Owner.Name, Node: node}
	return names.Expand(s.Batch.Input), names.Expand(s.Output), names.Expand(s.Batch.Error)
}

// SharesOutput reports whether two tasks of an array would write one file.
func (s *Spec) SharesOutput() bool {
	_, output, errorOutput := s.Streams(Ref{Task: new(0)}, 0, "")
	_, next, nextError := s.Streams(Ref{Task: new(1)}, 0, "")
	shared := func(a, b string) bool { return a == b && a != "" && a != "/dev/null" }
	return shared(output, next) || shared(errorOutput, nextError)
}
