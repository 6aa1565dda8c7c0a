package head

import (
	"encoding/json"
	"net/http"
	"time"

	"nightgrid/internal/desktop"
	"nightgrid/internal/journal"
	"nightgrid/internal/mac"
)

// restartOnceIn keeps a PC that does not boot from the network out of a loop.
const restartOnceIn = time.Hour

// desktopReport is what a PC's own system has last said.
type desktopReport struct {
	time          time.Time
	occupied      string
	toldToRestart time.Time
}

func (r desktopReport) fresh() bool { return time.Since(r.time) < 3*desktop.ReportEvery }

// serveDesktop believes anyone, since the answer is only a wish: the PC decides.
func (h *Head) serveDesktop(w http.ResponseWriter, r *http.Request) {
	var report desktop.Report
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, desktop.MaxReport)).Decode(&report); err != nil {
		http.Error(w, "this is no report of nightgrid-desktop", http.StatusBadRequest)
		return
	}
	answer, err := askLeader(h, desktopCall, report)
	if err != nil && (h.leads() || h.isLone()) {
		answer = h.hearDesktop(report)
	}
	_ = json.NewEncoder(w).Encode(answer) // it asks again
}

func (h *Head) hearDesktop(report desktop.Report) (answer desktop.Answer) {
	var machine journal.Machine
	find := func(state *journal.State) (known bool) {
		for _, card := range report.Cards {
			address, _ := mac.Parse(card)
			if machine, known = state.ByMAC(address); known {
				break
			}
		}
		return known && !h.roster.presence(machine.Name).live()
	}
	walkedIn := false
	h.journal.View(func(state *journal.State) { walkedIn = find(state) && h.planner(state).walkedIn(machine) })
	if walkedIn && report.Occupied == "" {
		_ = h.journal.Update(func(tx *journal.Tx) error { // or else it stays a desktop
			if find(tx.State) {
				h.endWalkIn(tx, machine)
			}
			return nil
		})
	}
	h.journal.View(func(state *journal.State) {
		if !find(state) {
			return
		}
		boot := h.boot.record(machine.MAC)
		wanted := report.Occupied == "" && !machine.Drained && !boot.withheld() && h.planner(state).keepsDesktop(machine) == ""
		h.power.with(machine.Name, func(s *powerState) {
			s.desktop.time, s.desktop.occupied = time.Now(), printable(report.Occupied, maxName)
			if wanted && (time.Since(s.desktop.toldToRestart) > restartOnceIn || boot.ready && boot.called.After(s.desktop.toldToRestart)) {
				s.desktop.toldToRestart, answer = time.Now(), desktop.Answer{Restart: true, Card: machine.MAC.String()}
			}
		})
	})
	return answer
}
