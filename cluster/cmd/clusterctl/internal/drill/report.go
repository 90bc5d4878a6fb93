package drill

import (
	"fmt"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/drill/probe"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
)

// Millis is a length of time, to a tenth of a millisecond.
type Millis float64

func millis(d time.Duration) Millis {
	return Millis(d.Round(100*time.Microsecond).Microseconds()) / 1000
}

func (m Millis) String() string { return fmt.Sprintf("%.1fms", float64(m)) }

// Report is what a drill saw.
type Report struct {
	Fault Fault `json:"fault"`
	// Passed is true if there are no Problems.
	Passed       bool `json:"passed"`
	Acknowledged int  `json:"acknowledged"`
	probe.Defects
	// ReportedLost counts the acknowledged messages that forced switches gave up, and said so. They are no defect.
	ReportedLost int `json:"reported_lost,omitempty"`
	// Pause is the longest of any round.
	Pause    Millis       `json:"pause_ms"`
	Rounds   []Round      `json:"rounds"`
	Members  []probe.Copy `json:"members"`
	Problems []string     `json:"problems"`
	// Preferred is where leadership goes after the drill, if the cluster has a preference.
	Preferred client.Preference `json:"preferred_leader,omitzero"`
	// Evidence is the folder with the logs and data of a scratch cluster that went wrong.
	Evidence string `json:"evidence,omitempty"`
}

func newReport(fault Fault) Report {
	return Report{Fault: fault, Rounds: []Round{}, Members: []probe.Copy{}, Problems: []string{}}
}

// Round is one fault and the recovery from it. If it has a Switch, its two leaders are sites.
type Round struct {
	Began     time.Time `json:"began"`
	OldLeader string    `json:"old_leader"`
	NewLeader string    `json:"new_leader"`
	// Pause is the longest that the producer went without an acknowledgement.
	Pause    Millis           `json:"pause_ms"`
	Timeline []Event          `json:"timeline"`
	Dropped  *scratch.Dropped `json:"dropped,omitempty"`
	Switch   *Switch          `json:"switch,omitempty"`
}

// Switch is a standby's taking over.
type Switch struct {
	Forced bool `json:"forced"`
	// End is where the promotion said that the recording ended.
	End client.Position `json:"end"`
	// Lost counts the messages that were acknowledged beyond End.
	Lost int `json:"lost"`
	// SetAside counts those that the old site kept on its return, acknowledged or not.
	SetAside int `json:"set_aside"`
}

// Event is one line of a timeline.
type Event struct {
	// At counts from the fault.
	At     Millis `json:"at_ms"`
	Step   Step   `json:"event"`
	Detail string `json:"detail"`
}

// Step is a kind of event.
type Step string

// The steps, in the order of a round. Only a power loss has stepSuspect, and a handover needs no repair.
const (
	stepFault     Step = "fault"
	stepNewLeader Step = "new_leader"
	stepFirstAck  Step = "first_ack"
	stepRepair    Step = "repair"
	stepSuspect   Step = "suspect"
	stepHealthy   Step = "healthy"
)

// A switch between sites has stepPromoted for stepNewLeader, and a forced one has the others too.
const (
	stepPromoted Step = "promoted"
	stepLoss     Step = "loss"
	stepFenced   Step = "fenced"
	stepSetAside Step = "set_aside"
)

// note adds an event that has just happened.
func (r *Round) note(step Step, format string, args ...any) {
	r.Timeline = append(r.Timeline, Event{millis(time.Since(r.Began)), step, fmt.Sprintf(format, args...)})
}

// begin starts the round's clock, just before the fault.
func (r *Round) begin(format string, args ...any) {
	r.Began = time.Now()
	r.Timeline = []Event{{0, stepFault, fmt.Sprintf(format, args...)}}
}

func (r *Report) problem(err error) {
	if err != nil {
		r.Problems = append(r.Problems, strings.ReplaceAll(err.Error(), "\n", "; "))
	}
}

func (r *Report) judge(maxPause time.Duration) {
	for i, round := range r.Rounds {
		r.Pause = max(r.Pause, round.Pause)
		if maxPause > 0 && round.Pause > millis(maxPause) {
			r.problem(fmt.Errorf("round %d paused the producer for %v, which is over --max-pause %v",
				i+1, round.Pause, maxPause))
		}
	}
	r.Passed = len(r.Problems) == 0
}
