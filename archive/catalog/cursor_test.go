package catalog

import (
	"errors"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func TestACursorBeyondALossThatAMemberFoundIsToldOfThatLoss(t *testing.T) {
	for name, spans := range map[string][]Span{
		"its span was cut short": {{ID: 3}, {ID: 5, First: 40}, {ID: 9, First: 66}},
		"its span was replaced":  {{ID: 3}, {ID: 9, First: 66}},
	} {
		r := &Recording{ID: 1, Spans: spans, Losses: []Loss{{Span: 5, Position: 66, End: 123, Member: "n2.1"}}}
		err := r.CheckCursor(Cursor{Position: 75, Span: 5})
		if !errors.Is(err, fault.Lost) || !strings.Contains(err.Error(), "from position 66 on were given up as lost") {
			t.Errorf("%s: %v", name, err)
		}
		if err := r.CheckCursor(r.CursorAt(75)); err != nil {
			t.Errorf("%s: a cursor of the present history gives %v", name, err)
		}
	}
}
