package memlimit

import "testing"

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{
		"512Mi": 512 << 20, "2 GiB": 2 << 30, "1.5Gi": 3 << 29, "1G": 1e9, "500MB": 5e8, "134217728": 128 << 20,
		"512": 0, "31Mi": 0, "-1Gi": 0, "NaN": 0, "InfGi": 0, "2iG": 0, "512m": 0, "": 0,
	} {
		l := Assume(Broker)
		err := l.Set(text)
		if got, known := l.Bytes(); (err == nil) != (want > 0) || want > 0 && (got != want || !known) {
			t.Errorf("%q: got %d and %v, want %d", text, got, err, want)
		}
	}
}
