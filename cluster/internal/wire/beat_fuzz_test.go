package wire

import (
	"errors"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func FuzzBeatsAndDays(f *testing.F) {
	front := fields(1, 2, 3, 4)
	f.Add(append(front[:], "a copy rate"...))
	f.Add(append(front[:], "cut"...))
	f.Add([]byte(`{"recording":2,"created":9}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		beat, beatErr := ParseBeat(payload)
		answer, answerErr := ParseAnswer(payload)
		_, pulseErr := ParsePulse(payload)
		_, pieceErr := parsePiece(payload)
		for _, err := range []error{beatErr, answerErr, pulseErr, pieceErr} {
			if errors.Is(err, fault.Invalid) != (len(payload) < FieldsSize) {
				t.Fatalf("%d bytes give %v", len(payload), err)
			}
		}
		if beat.Stamp != answer.Stamp || answer.CopyRate != 0 && len(payload) < FieldsSize+copyRateSize {
			t.Errorf("%d bytes give %+v and %+v", len(payload), beat, answer)
		}
		stable[DayEntered](t, payload)
		stable[FollowOpened](t, payload)
	})
}
