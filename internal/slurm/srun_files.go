package slurm

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/step"
)

// stepFiles are those that --input, --output and --error name. The launcher opens them all.
type stepFiles struct {
	*launch
	step   *step.Step
	job    api.Allocation
	opened map[string]*os.File
}

func (f *stepFiles) redirect() (err error) {
	f.opened, f.step.Output = map[string]*os.File{}, f.outputsOf
	switch rank, notRank := strconv.ParseUint(f.input, 10, 31); {
	case f.input == "" || f.input == "all":
	case f.input == "none":
		f.step.Input = nil
	case notRank == nil:
		f.step.Reader = int(rank)
	case f.expand(f.input, 0, 0) != f.expand(f.input, 1, len(f.step.Places)-1):
		return errors.New("--input: all tasks read one file; for one each, use sh -c 'PROGRAM < in-$SLURM_PROCID'")
	default:
		f.step.Input, err = f.open(f.expand(f.input, 0, 0), os.O_RDONLY)
	}
	return err
}

func (f *stepFiles) expand(pattern string, rank, place int) string {
	variable := func(name string) string {
		for _, pair := range f.job.Variables {
			if value, found := strings.CutPrefix(pair, name+"="); found {
				return value
			}
		}
		return os.Getenv(name)
	}
	name := job.Names{
		Ref: f.job.Ref(), ID: job.Variables{"SLURM_JOB_ID=" + variable("SLURM_JOB_ID")}.JobID(), Name: variable("SLURM_JOB_NAME"), User: variable("SLURM_JOB_USER"),
		Node: f.step.Places[place].Node, Step: strconv.Itoa(f.step.ID), Rank: rank, NodeIndex: place,
	}.Expand(pattern)
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(f.dir, name)
}

func (f *stepFiles) outputsOf(rank, place int) (stdout, stderr io.Writer, err error) {
	streams, flags := []io.Writer{f.stdout, f.stderr}, os.O_WRONLY|os.O_CREATE|os.O_TRUNC
	if f.appends {
		flags = os.O_WRONLY | os.O_CREATE | os.O_APPEND
	}
	for i, pattern := range []string{f.output, cmp.Or(f.errorOutput, f.output)} {
		switch only, notRank := strconv.ParseUint(pattern, 10, 31); {
		case pattern == "" || pattern == "all" || notRank == nil && int(only) == rank:
		case pattern == "none" || notRank == nil:
			streams[i] = io.Discard
		case err == nil:
			streams[i], err = f.open(f.expand(pattern, rank, place), flags)
		}
	}
	return streams[0], streams[1], err
}

func (f *stepFiles) open(name string, flags int) (file *os.File, err error) {
	if file = f.opened[name]; file != nil {
		return file, nil
	}
	if flags&os.O_CREATE != 0 {
		_ = os.MkdirAll(filepath.Dir(name), 0o777) // the open says why not
	}
	if file, err = os.OpenFile(name, flags, 0o666); err == nil {
		f.opened[name] = file
	}
	return file, err
}

// close gives the first write that has failed late.
func (f *stepFiles) close() (err error) {
	for name, file := range f.opened {
		err = cmp.Or(err, file.Close())
		delete(f.opened, name)
	}
	return err
}
