package api

// The paths of a channel's days.
const (
	RollPath      = RecordingPath + "/roll"
	DailyPath     = RollPath + "/daily"
	NewestDayPath = RecordingPath + "/newest"
)

// Daily is the body for DailyPath. It has either Off, or both At and Zone.
type Daily struct {
	Once
	At   string `json:"at,omitempty"`
	Zone string `json:"zone,omitempty"`
	Off  bool   `json:"off,omitempty"`
}
