package cli

import (
	"testing"
	"time"
)

func FuzzTimeAndAge(f *testing.F) {
	for _, seed := range []string{"2026-03-02 09:30", "2026-03-02t09:30:00.5+01:00", "0001-01-01", "7d ago", "12m", "7y"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		var at, again moment
		if at.Set(written) == nil {
			if err := again.Set(at.String()); err != nil || !time.Time(again).Equal(time.Time(at)) {
				t.Errorf("%q is %s, and then %s, %v", written, &at, &again, err)
			}
		}
		var limit, plain span
		if (ageLimit{&limit}).Set(written) == nil && (plain.Set(written) != nil || plain != limit || limit < 0) {
			t.Errorf("%q is %s as a limit, and otherwise %s", written, &limit, &plain)
		}
	})
}
