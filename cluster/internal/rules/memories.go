package rules

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Recall is what some members' memories add up to, for a directory that may have gone back in time.
type Recall struct {
	// Floor is the most that the directory can have forgotten. Its member votes for nothing below it.
	Floor raftstate.Memory
	// Seats is the configuration in the newest log.
	Seats raftstate.Servers
	// Unheard names the voters whose answers are still needed. While there are any, Floor may be too low.
	Unheard []string
}

// JudgeMemories needs either a majority that has forgotten nothing, which has seen every election and
// commit, or else every voter, who between them remember all that anyone does.
func JudgeMemories(memories []api.Memory) (recall Recall) {
	heard := map[catalog.MemberID]bool{}
	sound := map[catalog.MemberID]bool{}
	for _, memory := range memories {
		if !heard[memory.Member] {
			heard[memory.Member] = true
			sound[memory.Member] = !memory.Doubtful
		}
		recall.Floor.Term = max(recall.Floor.Term, memory.Term)
		if recall.Seats == nil || recall.Floor.Log.Before(memory.Log) {
			recall.Floor.Log = memory.Log
			recall.Seats = memory.Servers
		}
	}

	voters := recall.Seats.Voters()
	for _, voter := range voters {
		if !heard[voter.ID] {
			recall.Unheard = append(recall.Unheard, voter.ID.Name())
		}
	}
	soundMajority := MostOf(voters.IDs(), func(id catalog.MemberID) bool { return sound[id] })
	if len(recall.Unheard) > 0 && soundMajority {
		// A silent voter may be standing in the next term, with this member's forgotten vote.
		recall.Floor.Term++
		recall.Unheard = nil
	}
	return recall
}
