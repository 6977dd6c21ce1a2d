from app.fingerprints import call_at

ONE_LINE = 'int main() {\n  err = clRead(q, buffer, size(4), "a b");\n  clRead(q, other, 4);\n}'
SPREAD = 'int main()\n{\n  err =\n    clRead( q, /* the result */\n            buffer, size (4), // bytes\n "a b" );\n}'


def test_a_hosts_call_reads_the_same_however_it_is_laid_out():
    assert call_at(ONE_LINE, 2, "clRead") == call_at(SPREAD, 4, "clRead") == 'clRead(q,buffer,size(4),"a b"'
    assert call_at(ONE_LINE, 3, "clRead") == "clRead(q,other,4"
    assert call_at("copy(\n    q,  # the queue\n    x,\n)\n", 1, "clRead") == call_at("copy(q, x)", 1, "clRead")
