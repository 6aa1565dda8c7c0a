package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const sample = `# Room 12
[[network]]
interface = "eth1"
dhcp_range = "10.0.0.100-200"
lease_time = "2h"
[jobs]
log_limit = "1G"
`

func load(t *testing.T, text string) (*Config, error) {
	t.Helper()
	name := filepath.Join(t.TempDir(), "site.toml")
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(name)
}

func TestAFileAsEditorsSaveItReadsTheSame(t *testing.T) {
	want, err := load(t, sample)
	if err != nil || want.Networks[0].Range.String() != "10.0.0.100-10.0.0.200" || want.Networks[0].LeaseTime != 2*time.Hour || want.Logs.Task != 1<<30 {
		t.Fatalf("Load = %+v, %v", want, err)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	for _, text := range []string{"\ufeff" + sample, utf16, strings.ReplaceAll(sample, "\n", " \r\n\r\n"), strings.ReplaceAll(sample, "interface", "Interface")} {
		got, err := load(t, text)
		if err == nil {
			got.Text, got.Path = want.Text, want.Path
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Load(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestAMistakeNamesLineKeyAndFix(t *testing.T) {
	for text, want := range map[string]string{
		strings.Replace(sample, "lease_time", "leasetime", 1):            ":5: unknown key network.leasetime; did you mean lease_time?",
		sample + "listen = ':1'":                                         ":8: unknown key jobs.listen; it belongs above the first [table]",
		strings.Replace(sample, `"2h"`, "7200", 1):                       `:5: network.lease_time has the wrong kind of value; write it like lease_time = "12h"`,
		strings.Replace(sample, `"1G"`, `"lots"`, 1):                     `:7: log_limit: "lots" is not a size; write`,
		strings.Replace(sample, `"eth1"`, "“eth1”", 1):                   "straight quotes",
		"[boot]\nkernel_arguments = 'a; reboot'":                         ":2: kernel_arguments: use at most",
		"[[room]]\nname = 'a'\nhours = ['Mon 8-9']":                      ":1: zone: a timetable needs one",
		"[[room]]\nname = 'a'\nzone = 'UTC'":                             ":1: hours: a room needs hours or a calendar",
		"[[room]]\nname = 'a'\nzone = 'Berlin'":                          `:3: zone: "Berlin" is not a time zone`,
		"[[room]]\nname = 'a'\nholidays = ['2027-02-15 to 2028-02-19']":  ":3: holidays: ",
		"[[room]]\nname = 'A'\nalways_free = true\n[[room]]\nname = 'a'": ":5: name: an earlier",
		"[[node]]\nname = 'a'\nspeed = 0":                                ":3: speed: write a number from 0.01 to 100",
		"[[node]]\nspeed = 2":                                            ":1: name: each [[node]] needs one",
		"[[user]]\nname = 'a'\nmax_cpu = 2":                              ":3: unknown key user.max_cpu; did you mean max_cpus?",
		"[[room]]\nname = 'a'\nbandwidth = '1Gb'\nalways_free = true":    `:3: bandwidth: "1Gb" is not bytes a second`,
		"[mail]\nserver = 'smtp.example.org'":                            ":1: from: [mail] needs one",
		"[webhooks]\nallow = 'https://*.example.org'":                    ":2: allow: ",
		"[[lend]]\nroom = 'lab'":                                         ":2: room: no [[room]] is called",
		"[[lend]]\nroom = 'default'\npaths = '/home'":                    ":3: paths: another pool's jobs get files only from a file server",
		strings.Repeat("#\n", 1<<20):                                     "larger than 1 MiB",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Load(%.200q) = %v, want %q", text, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(sample)
	f.Add("[scheduler.weights]\nload = -1\n[[node]]\nname = 'pc-*'\nspeed = 2\nfeatures = 'a, b'\n[[user]]\nname = '*'\nshare = 2")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := load(t, text); err != nil && !strings.Contains(err.Error(), "site.toml") {
			t.Errorf("the error %q does not name the file", err)
		}
	})
}
