package probe

import (
	"errors"
	"iter"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// In history, six orders were sent and the first five acknowledged.
var history = History{Sent: 6, Acknowledged: []client.Position{0, 1, 2, 3, 4}}

// stored yields orders by number. A negative one has its last byte changed.
func stored(numbers ...int) iter.Seq2[client.Message, error] {
	return func(yield func(client.Message, error) bool) {
		for position, number := range numbers {
			data := appendOrder(nil, max(number, -number))
			if number < 0 {
				data[len(data)-1] ^= 1
			}
			if !yield(client.Message{Position: client.Position(position), Data: data}, nil) {
				return
			}
		}
	}
}

func TestCheckerReportsEachDefect(t *testing.T) {
	for name, test := range map[string]struct {
		stored []int
		want   Defects
		words  string
	}{
		"intact":                    {[]int{0, 1, 2, 3, 4}, Defects{}, ""},
		"stored but unacknowledged": {[]int{0, 1, 2, 3, 4, 5}, Defects{}, ""},
		"one lost and one repeated": {
			[]int{0, 1, 1, 3, 4}, Defects{Lost: 1, Duplicated: 1}, "n1 has 1 lost, 1 duplicated",
		},
		"the last one lost": {
			[]int{0, 1, 2, 3}, Defects{Lost: 1}, "order 4, acknowledged at position 4, is missing",
		},
		"empty":                  {nil, Defects{Lost: 5}, "5 lost"},
		"unacknowledged, thrice": {[]int{0, 1, 2, 3, 4, 5, 5, 5}, Defects{Duplicated: 1}, "again at position 6"},
		"swapped": {
			[]int{0, 2, 1, 3, 4}, Defects{Moved: 2, Reordered: 1}, "acknowledged at position 2, but is at 1",
		},
		"one bit changed": {[]int{0, 1, -2, 3, 4}, Defects{Lost: 1, Altered: 1}, "position 2 holds"},
		"never sent":      {[]int{0, 1, 2, 3, 4, 6}, Defects{Altered: 1}, "never sent"},
	} {
		checker := NewChecker(history)
		found, err := checker.check("n1", stored(test.stored...))
		if found != (Copy{"n1", len(test.stored), test.want}) || checker.Total() != test.want {
			t.Errorf("%s: found %+v and %+v in all, want %+v", name, found, checker.Total(), test.want)
		}
		if (err == nil) != (test.words == "") || err != nil && !strings.Contains(err.Error(), test.words) {
			t.Errorf("%s: got %v, want %q", name, err, test.words)
		}
	}
}

func TestTotalCountsEachMessageOnce(t *testing.T) {
	checker := NewChecker(history)
	for member, numbers := range map[string][]int{"n1": {0, 1, 1, 3, 4}, "n2": {0, 1, 1, 3, 4}, "n3": {0, 1, 2, 3}} {
		if _, err := checker.check(member, stored(numbers...)); err == nil {
			t.Errorf("%s passed", member)
		}
	}
	if got := checker.Total(); got != (Defects{Lost: 2, Duplicated: 1}) {
		t.Errorf("got %+v", got)
	}
}

func TestUnreadableCopyFailsWithoutCountingAsLost(t *testing.T) {
	checker, broken := NewChecker(history), errors.New("broken")
	_, err := checker.check("n1", func(yield func(client.Message, error) bool) { yield(client.Message{}, broken) })
	if !errors.Is(err, broken) || checker.Total() != (Defects{}) {
		t.Errorf("got %v and %+v", err, checker.Total())
	}
}

func TestOnlyAReportedLossIsExcused(t *testing.T) {
	// Orders 2 and 3 were given up, and order 4 took the place of the first.
	history := History{Sent: 5, Acknowledged: []client.Position{0, 1, 2, Unacknowledged, 2}, GivenUp: []int{2, 3}}
	for name, test := range map[string]struct {
		stored []int
		want   Defects
	}{
		"as reported":         {[]int{0, 1, 4}, Defects{}},
		"more than reported":  {[]int{0, 4}, Defects{Lost: 1, Moved: 1}},
		"the old site's tail": {[]int{0, 1, 2, 3}, Defects{Lost: 1, Moved: 2}},
	} {
		found, err := NewChecker(history).check("n1", stored(test.stored...))
		if found.Defects != test.want || (err == nil) != (test.want == Defects{}) {
			t.Errorf("%s: found %+v and %v, want %+v", name, found.Defects, err, test.want)
		}
	}
	if got := history.CountAcknowledged(); got != 4 {
		t.Errorf("%d were acknowledged", got)
	}
}
