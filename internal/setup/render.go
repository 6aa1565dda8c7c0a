package setup

import (
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

func line[T string | []string](key string, value T) string {
	encoded, _ := toml.Marshal(map[string]T{key: value}) // any text can be written
	return string(encoded)
}

// Config gives the file for answers that are complete.
func (a Answers) Config() string {
	addresses := "# Another server gives the addresses here. On a network that is yours alone, add a dhcp_range.\n"
	if !isNone(a.Range) {
		addresses = "# The head hands out these addresses. With nat, jobs reach other networks through it.\n" + line("dhcp_range", a.Range) + "# nat = true\n"
	}
	hours := "# No class uses this room. If one does, replace this by hours = ['Mon-Fri 07:30-18:00'].\nalways_free = true\n"
	if lines := splitHours(a.Hours); lines != nil {
		hours = "# When classes need the room. The PCs are back 15 minutes before.\n" + line("hours", lines) + strings.TrimLeft(`
# Days on which those hours do not count, and a calendar with further lessons, as a file or a URL.
# holidays = ['2027-02-15 to 2027-02-19']
# calendar = 'lessons.ics'
`, "\n")
	}
	return fmt.Sprintf(`# Nightgrid's head takes changes to this file within seconds, and "nightgrid doctor" names any mistake.
# Only a change of the network needs a restart.

# Members of this group may manage nodes, rooms and all jobs, as root may.
# admin_group = 'technicians'

[[network]]
%s%s
[[room]]
%s%s%s`, line("interface", a.Interface), addresses, line("name", a.Room), line("zone", a.Zone), hours)
}
