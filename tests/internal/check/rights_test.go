package check

import "testing"

func TestTrespassesAreJudged(t *testing.T) {
	trespass := func(due, got Outcome, told string) func(*History) {
		return func(h *History) { h.Trespasses = []Trespass{{Due: due, Outcome: got, Told: told}} }
	}
	judgeEach(t, sound, map[string]spoiling{
		"a refusal":     {"", trespass(NotFound, NotFound, "there is no recording 1")},
		"an outage":     {"", trespass(NotFound, Unavailable, "")},
		"an empty list": {"", trespass(OK, OK, "[]")},

		"a success":                          {Admitted, trespass(Forbidden, OK, "")},
		"a refusal that shows the recording": {Admitted, trespass(NotFound, Stopped, "")},
		"a name in a list":                   {Disclosed, trespass(OK, OK, `[{"channel":"orders"}]`)},
		"a name in an outage":                {Disclosed, trespass(NotFound, Unavailable, "orders is blocked")},
	})
}
