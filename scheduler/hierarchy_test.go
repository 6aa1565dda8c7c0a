package scheduler

import (
	"testing"
	"time"

	"nightgrid/internal/job"
)

func inRoom(room job.RoomName, n Node) Node {
	n.Room = room
	return n
}

func TestAnIdleRoomOrNodePullsWork(t *testing.T) {
	a1, a2, b1 := inRoom("a", node("a1", 1, 1)), inRoom("a", node("a2", 1, 1)), inRoom("b", node("b1", 1, 1))
	s := newSite(Policy{}, a1, a2)
	s.submit(job.Spec{}, "1-5")
	s.expect(t, "1.1.1@a1", "1.2.1@a2")
	s.Planner().Survey([]Node{a1, a2, b1}, Policy{})
	s.expect(t, "1.3.1@b1")
	s.finish("b1", job.Completed)
	s.expect(t, "1.4.1@b1")
	s.finish("a2", job.Completed)
	s.expect(t, "1.5.1@a2")
}

func TestWorkThatWaitsForABusyNodeIsTakenBack(t *testing.T) {
	fast, slow := inRoom("a", node("fast", 1, 4)), inRoom("b", node("slow", 1, 1))
	for name, happen := range map[string]func(*site){
		"the node's task overruns": func(s *site) { s.pass(10 * time.Hour) },
		"its room leaves":          func(s *site) { s.Planner().Survey([]Node{slow}, Policy{}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(Policy{}, fast, slow)
			s.submit(job.Spec{Estimate: time.Hour}, "1-2")
			s.expect(t, "1.1.1@fast")
			happen(s)
			s.expect(t, "1.2.1@slow")
		})
	}
}

func TestAJobOfManyNodesGivesUpItsRoomForOneThatComesFree(t *testing.T) {
	nodes := []Node{inRoom("a", node("a1", 2, 1)), inRoom("a", node("a2", 2, 1)), inRoom("b", node("b1", 2, 1)), inRoom("b", node("b2", 2, 1))}
	s := newSite(Policy{}, nodes...)
	s.submit(job.Spec{Room: "a", Time: time.Hour}, "")
	s.submit(job.Spec{Room: "b", Time: 9 * time.Hour}, "")
	s.expect(t, "1.0.1@a1", "2.0.1@b1")
	s.submit(job.Spec{CPUs: 4, Divisible: true, Priority: 1}, "")
	s.submit(job.Spec{Room: "a", Time: 9 * time.Hour}, "")
	s.expect(t) // room a is kept for it
	s.finish("b1", job.Completed)
	s.expect(t, "3.0.1@b1", "4.0.1@a1")
}
