// Package samples finds the public data that some tests read. It is other
// people's work, and so is not in the repository.
package samples

import (
	"os"
	"path/filepath"
	"testing"
)

// Path names a file or directory of the data. Without it a test is skipped,
// except in CI, where that would hide a fault.
func Path(tb testing.TB, name string) string {
	tb.Helper()
	found := filepath.Join(os.Getenv("NIGHTGRID_SAMPLES"), name)
	if _, err := os.Stat(found); err != nil && os.Getenv("CI") != "" {
		tb.Fatalf("%v; set NIGHTGRID_SAMPLES to the directory of sample data", err)
	} else if err != nil {
		tb.Skipf("NIGHTGRID_SAMPLES names no directory that has %s", name)
	}
	return found
}
