// Writes out the driver's predefined macros. The host puts a DEFINED(NAME) for each in place of LIST.
#define QUOTE(...) #__VA_ARGS__
#define SPELL(...) QUOTE(__VA_ARGS__)
#define DEFINED(name) #name " " SPELL(name) "\n"

constant char text[] = "\n"
LIST
    ;

kernel void macros(global char *result, uint room)
{
    for (uint i = 0; i < sizeof text && i < room; i++)
        result[i] = text[i];
}
