// Writes out the driver's predefined macros. The host puts a DEFINED(NAME) for each in place of LIST.
#define QUOTE(value) #value
#define SPELL(value) QUOTE(value)
#define DEFINED(name) #name " " SPELL(name) "\n"

constant char text[] = "\n"
LIST
    ;

kernel void macros(global char *result, uint room)
{
    for (uint i = 0; i < sizeof text && i < room; i++)
        result[i] = text[i];
}
