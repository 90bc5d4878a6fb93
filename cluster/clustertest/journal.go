package clustertest

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

const journalLines = 500

// journal keeps the newest lines that a cluster's members have logged, in the order that they did.
type journal struct {
	mu      sync.Mutex
	lines   []journalLine
	dropped int
}

type journalLine struct {
	at    time.Time
	event []byte // as zerolog wrote it
}

func (j *journal) logger() zerolog.Logger { return zerolog.New(j).Level(zerolog.InfoLevel) }

// Write takes one event. Formatting it is left to String, which a passing test never calls.
func (j *journal) Write(event []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.lines) == journalLines {
		j.lines = j.lines[1:]
		j.dropped++
	}
	j.lines = append(j.lines, journalLine{at: time.Now(), event: bytes.Clone(event)})
	return len(event), nil
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	var text strings.Builder
	if j.dropped > 0 {
		fmt.Fprintf(&text, "(%d earlier lines are left out)\n", j.dropped)
	}
	console := zerolog.ConsoleWriter{
		Out:           &text,
		NoColor:       true,
		PartsOrder:    []string{"member", zerolog.LevelFieldName, zerolog.MessageFieldName},
		FieldsExclude: []string{"member"},
	}
	for _, line := range j.lines {
		text.WriteString(line.at.Format("15:04:05.000 "))
		if _, err := console.Write(line.event); err != nil {
			text.Write(line.event)
		}
	}
	return text.String()
}
