package job

import (
	"fmt"
	"strings"
)

// Condition is how another job must have ended.
type Condition string

// The conditions.
const (
	AfterOK     Condition = "ok"
	AfterFailed Condition = "failed" // any end but completed
	AfterAny    Condition = "any"
)

// MetBy reports whether a final state will do.
func (c Condition) MetBy(state State) bool {
	return c == AfterAny || (c == AfterOK) == (state == Completed)
}

// Dependency has a job wait for the end of an earlier one.
type Dependency struct {
	Ref Ref       `cbor:"1,keyasint"`
	On  Condition `cbor:"2,keyasint"`
}

func (d Dependency) String() string { return string(d.On) + ":" + d.Ref.String() }

// ParseDependencies reads lists such as 12, ok:12_3,13 and failed:12,any:13. A
// condition holds up to the next one. Slurm's names for them will do too.
func ParseDependencies(text string) (list []Dependency, err error) {
	on, complete := AfterOK, false
	for word := range strings.FieldsSeq(strings.NewReplacer(",", " ", ":", " ").Replace(strings.ToLower(text))) {
		switch complete = false; strings.TrimPrefix(word, "after") {
		case "ok":
			on = AfterOK
		case "failed", "notok":
			on = AfterFailed
		case "any":
			on = AfterAny
		default:
			ref, err := ParseRef(word)
			if err != nil {
				return nil, fmt.Errorf("%.40q is neither a job's id nor ok, failed or any; write it like 12, failed:12 or any:12,13", word)
			}
			list, complete = append(list, Dependency{ref, on}), true
		}
	}
	if !complete {
		return nil, fmt.Errorf("%.40q lacks a job's id; write it like 12, failed:12 or any:12,13", text)
	}
	return list, nil
}
