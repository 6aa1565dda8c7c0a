// Package hostlist reads and writes Slurm's short form of a list of nodes.
package hostlist

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

// Expand reads a list such as pc[01-03,7],gpu1.
func Expand(list string) (names []job.NodeName, err error) {
	inside := false
	for _, pattern := range strings.FieldsFunc(list, func(r rune) bool {
		inside = r == '[' || inside && r != ']'
		return !inside && strings.ContainsRune(", \t\r\n", r)
	}) {
		if names, err = expandNames(names, "", pattern); err != nil {
			return nil, fmt.Errorf("%.60q is no list of up to %d nodes; write it like pc[01-03,7],pc9", list, api.MaxNamedNodes)
		}
	}
	return names, nil
}

func expandNames(names []job.NodeName, done, pattern string) ([]job.NodeName, error) {
	const longest = 255
	before, rest, opens := strings.Cut(pattern, "[")
	ranges, after, closes := strings.Cut(rest, "]")
	if len(names) == api.MaxNamedNodes || len(done+before) > longest || opens != closes || strings.Contains(before, "]") {
		return nil, strconv.ErrSyntax
	} else if !opens {
		return append(names, job.NodeName(done+before)), nil
	}
	for item := range strings.SplitSeq(ranges, ",") {
		from, to, ranged := strings.Cut(strings.TrimSpace(item), "-")
		if !ranged {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 63)
		last, err := strconv.ParseUint(to, 10, 63)
		if cmp.Or(firstErr, err) != nil || last < first {
			return nil, strconv.ErrSyntax
		}
		for n := first; n <= last; n++ {
			if names, err = expandNames(names, fmt.Sprintf("%s%s%0*d", done, before, len(from), n), after); err != nil {
				return nil, err
			}
		}
	}
	return names, nil
}

// numbered is a name that may end in a number.
type numbered struct {
	stem, digits string
	number       int
}

func splitNumber(name job.NodeName) numbered {
	stem := strings.TrimRight(string(name), "0123456789")
	number, err := strconv.ParseUint(string(name[len(stem):]), 10, 62)
	if err != nil {
		return numbered{stem: string(name)}
	}
	return numbered{stem, string(name[len(stem):]), int(number)}
}

// Compare puts pc9 before pc10.
func Compare(a, b job.NodeName) int {
	x, y := splitNumber(a), splitNumber(b)
	return cmp.Or(cmp.Compare(x.stem, y.stem), cmp.Compare(len(x.digits), len(y.digits)), cmp.Compare(x.number, y.number))
}

// Compress reverses Expand.
func Compress(names []job.NodeName) string {
	var groups []string
	for len(names) > 0 {
		first := splitNumber(names[0])
		alike := slices.IndexFunc(names, func(name job.NodeName) bool { n := splitNumber(name); return n.stem != first.stem || n.digits == "" })
		if alike < 0 {
			alike = len(names)
		}
		if alike <= 1 {
			groups, names = append(groups, string(names[0])), names[1:]
		} else {
			groups, names = append(groups, first.stem+"["+numberRanges(names[:alike])+"]"), names[alike:]
		}
	}
	return strings.Join(groups, ",")
}

func numberRanges(names []job.NodeName) string {
	var ranges []string
	for len(names) > 0 {
		first, length := splitNumber(names[0]), 1
		for length < len(names) && splitNumber(names[length]).digits == fmt.Sprintf("%0*d", len(first.digits), first.number+length) {
			length++
		}
		if ranges = append(ranges, first.digits); length > 1 {
			ranges[len(ranges)-1] += "-" + splitNumber(names[length-1]).digits
		}
		names = names[length:]
	}
	return strings.Join(ranges, ",")
}
